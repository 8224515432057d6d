#include "daemon/supervisor/supervisor.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstring>
#include <deque>
#include <map>
#include <numeric>

#include "daemon/ipc/channel.hpp"
#include "daemon/options/signals.hpp"
#include "fs/fuse/session/descriptor_passing.hpp"

namespace cistern::daemon {
namespace {

// It gives up after so many deaths within this time, not counting the time that daemons took to start.
constexpr size_t kMaxDeaths = 10;
constexpr Duration kServingTime = 5s;
// Unless the kernel holds it for good.
constexpr Duration kNotifierEndsWithin = 5s;

class Supervisor {
 public:
  Supervisor(const MountProcesses& processes, std::span<char> memory)
      : processes_(processes), memory_(memory) {}

  Result<int> run() {
    sigset_t heeded = job_signals();
    ::sigaddset(&heeded, SIGCHLD);
    ::sigprocmask(SIG_BLOCK, &heeded, &daemons_mask_);
    signals_ = UniqueFd(::signalfd(-1, &heeded, SFD_CLOEXEC));
    if (!signals_) return fail_errno("can't watch the daemon");
    TRY(start_notifier());
    TRY(start_daemon());
    processes_.after_forks();
    ::prctl(PR_SET_NAME, "cistern-super");
    for (;;) {
      const int ending = await_daemon();
      if (WIFEXITED(ending)) return end(WEXITSTATUS(ending));
      last_death_ = fmt::format("signal {} ({})", WTERMSIG(ending), ::strsignal(WTERMSIG(ending)));
      if (!held(Held::kDevice)) return 128 + WTERMSIG(ending);
      served_.push_back(serving_since_ ? Clock::now() - *serving_since_ : 0s);
      if (served_.size() > kMaxDeaths) served_.pop_front();
      if (served_.size() == kMaxDeaths && std::reduce(served_.begin(), served_.end()) < kServingTime)
        return give_up(fmt::format("the daemon died {} times in a row, last of {}", kMaxDeaths, last_death_));
      if (const auto started = start_daemon(); !started)
        return give_up(fmt::format("the daemon died of {}; {}", last_death_, started.error().text()));
    }
  }

 private:
  UniqueFd& held(Held which) { return held_.at(std::to_underlying(which)); }

  Result<> start_notifier() {
    LET(auto ends, socket_pair(SOCK_SEQPACKET));
    notifier_ = ::fork();
    if (notifier_ < 0) return fail_errno("can't start a process");
    if (notifier_ == 0) {
      ends.first = {};
      ::prctl(PR_SET_NAME, "cistern-notify");
      processes_.notifier(ends.second);
      ::_exit(0);
    }
    notifier_socket_ = std::move(ends.first);
    return {};
  }

  // Whoever waits for this process then finds none of the mount left.
  int end(int status) {
    held(Held::kDevice) = {};
    ::shutdown(notifier_socket_.get(), SHUT_WR);
    pollfd closed{notifier_socket_.get(), POLLIN, 0};
    if (::poll(&closed, 1, kNotifierEndsWithin / 1ms) > 0) ::waitpid(notifier_, nullptr, 0);
    return status;
  }

  Result<> start_daemon() {
    LET(auto ends, socket_pair(SOCK_SEQPACKET));
    socket_ = std::exchange(ends.first, {});
    serving_since_.reset();
    const pid_t own = ::getpid();
    child_ = ::fork();
    if (child_ < 0) return fail_errno("can't start a daemon");
    if (child_ == 0) std::exit(become_daemon(std::move(ends.second), own));
    // The job is still ending.
    for (const auto& [signal, when] : received_) {
      if (Clock::now() - when < kWarningLasts) ::kill(child_, signal);
    }
    return {};
  }

  int become_daemon(UniqueFd socket, pid_t supervisor) {
    socket_ = {};
    signals_ = {};
    ::sigprocmask(SIG_SETMASK, &daemons_mask_, nullptr);
    ::prctl(PR_SET_NAME, "cisternd");
    SupervisorLink link(std::move(socket), std::move(notifier_socket_), std::move(held_), supervisor,
                        last_death_);
    link.die_with_supervisor();
    Ledger ledger(memory_);
    return processes_.daemon(link, ledger);
  }

  // Returns its wait status.
  int await_daemon() {
    for (int ending = 0;;) {
      const bool has_ended = ::waitpid(child_, &ending, WNOHANG) == child_;
      while (socket_ && receive()) continue;
      if (has_ended) return ending;
      std::array<pollfd, 2> sources{{{signals_.get(), POLLIN, 0}, {socket_.get(), POLLIN, 0}}};
      ::poll(sources.data(), sources.size(), -1);
      signalfd_siginfo signal{};
      if (sources[0].revents == 0 || ::read(signals_.get(), &signal, sizeof signal) <= 0 ||
          signal.ssi_signo == SIGCHLD)
        continue;
      const auto number = static_cast<int>(signal.ssi_signo);
      received_[number] = Clock::now();
      ::kill(child_, number);
    }
  }

  // Returns whether there was a message.
  bool receive() {
    uint8_t word = 0;
    const ssize_t size = ::recv(socket_.get(), &word, 1, MSG_PEEK | MSG_DONTWAIT);
    if (size == 0) socket_ = {};
    if (size <= 0) return false;
    UniqueFd descriptor = receive_descriptor(socket_).value_or(UniqueFd());
    if (word == SupervisorLink::kKeepOpen) {
      descriptor.release();
    } else if (word >= held_.size()) {
      const HeldDescriptors closed = std::move(held_);
    } else {
      held_.at(word) = std::move(descriptor);
      if (Held{word} == Held::kDevice) serving_since_ = Clock::now();
    }
    return true;
  }

  // Programs get ENOTCONN once this process has gone, and commands find the cause.
  int give_up(const std::string& cause) {
    std::string last(4096, '\0');
    last.resize(held(Held::kClaim).read_at(last, 0).value_or(0));
    Outcome outcome =
        to_outcome(Json::parse(last.substr(0, last.find('\n')), nullptr, false)).value_or(Outcome());
    outcome = {kDataRemains, fmt::format("{}, so the mount was given up\n{}", cause, outcome.message)};
    std::ignore = held(Held::kClaim).write_at(to_line(to_json(outcome)), 0);
    complain_of(outcome);
    return outcome.status;
  }

  const MountProcesses& processes_;
  std::span<char> memory_;
  sigset_t daemons_mask_{};
  UniqueFd signals_;
  std::map<int, Instant> received_;
  HeldDescriptors held_;
  pid_t notifier_ = 0;
  UniqueFd notifier_socket_;
  pid_t child_ = 0;
  UniqueFd socket_;
  std::optional<Instant> serving_since_;
  // For how long each of the last daemons has served.
  std::deque<Duration> served_;
  std::string last_death_;
};

}  // namespace

Result<int> supervise(const MountProcesses& processes) {
  LET(const std::span memory, Ledger::map());
  return Supervisor(processes, memory).run();
}

}  // namespace cistern::daemon
