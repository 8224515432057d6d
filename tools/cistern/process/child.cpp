#include "tools/cistern/process/child.hpp"

#include "daemon/options/signals.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <map>
#include <thread>

namespace cistern::cli {
namespace {

// How long a scheduler may take to go through all of a step's processes.
constexpr Duration kSpread = 50ms;

// A terminal or a scheduler signals the command too, and a second signal makes some frameworks quit without
// saving. So an idle process stands beside it, with its signals blocked: what is pending there was sent to
// all.
class Witness {
 public:
  Witness() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    const UniqueFd input(ends[0]);
    lifeline_ = UniqueFd(ends[1]);
    process_ = ::fork();
    if (process_ != 0) return;
    ::dup2(input.get(), STDIN_FILENO);
    ::close(STDOUT_FILENO);
    ::close(STDERR_FILENO);
    ::open("/dev/null", O_WRONLY);
    // Under another name, which `pkill cistern` passes over.
    ::execlp("cat", "cat", nullptr);
    ::_exit(kFailed);
  }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() {
    if (process_ <= 0) return;
    ::kill(process_, SIGKILL);
    await_child(process_);
  }

  [[nodiscard]] bool has_seen(int signal) const {
    std::ifstream status(fmt::format("/proc/{}/status", process_));
    for (std::string key, value; status >> key && std::getline(status, value);) {
      if (key == "ShdPnd:") return (std::strtoull(value.c_str(), nullptr, 16) >> (signal - 1U) & 1U) != 0;
    }
    return false;
  }

 private:
  pid_t process_ = -1;
  UniqueFd lifeline_;
};

[[noreturn]] void become_command(Words command, const TaskSession& session, const UniqueFd& parent) {
  if (const auto entered = session.enter(); !entered) {
    complain(entered.error().text());
    ::_exit(kFailed);
  }
  // The parent looks at its mounts now, since the command may change them.
  char nothing = 0;
  ::shutdown(parent.get(), SHUT_WR);
  std::ignore = ::read(parent.get(), &nothing, 1);
  // As if there were no process in between.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::execvp(command.front().c_str(), to_arguments(command).data());
  const int error = errno;
  complain(fmt::format("can't run {}: {}; check the command after `--`", printable(command.front()),
                       describe_errno(error)));
  ::_exit(error == ENOENT ? 127 : 126);
}

}  // namespace

int run_child(Words command, TaskSession& session) {
  sigset_t heeded = job_signals();
  sigset_t before;
  ::sigaddset(&heeded, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &heeded, &before);
  std::array<int, 2> ends{-1, -1};
  const bool is_connected = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
  UniqueFd to_child(ends[0]);
  UniqueFd to_parent(ends[1]);
  const pid_t child = is_connected ? ::fork() : -1;
  if (child < 0) {
    complain(fail_errno("can't start the command").error().text());
    return W_EXITCODE(kFailed, 0);
  }
  if (child == 0) {
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    to_child = {};
    become_command(std::move(command), session, to_parent);
  }
  to_parent = {};
  char nothing = 0;
  std::ignore = ::read(to_child.get(), &nothing, 1);
  MountWatch mount(child, session.mount_point());
  if (session.has_lost(mount)) {
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    complain(
        fmt::format("a daemon serves {}, but its mount does not show here, so the command was not run; "
                    "run it in the mount namespace in which that was mounted, or name another mount point",
                    printable(session.mount_point().native())));
    return W_EXITCODE(kFailed, 0);
  }
  to_child = {};
  bool is_lost = false;

  // A pending signal can't be cleared from outside, so one that has been seen needs a new witness.
  std::map<int, std::shared_ptr<Witness>> witnesses;
  const auto first = std::make_shared<Witness>();
  for (const int signal : kJobSignals) witnesses[signal] = first;
  int status = 0;
  const UniqueFd pending(::signalfd(-1, &heeded, SFD_CLOEXEC));
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (pending && !session.listen_until(pending.get(), mount)) {
      is_lost = true;
      kill_family(child);
      while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
      break;
    }
    const int signal = ::sigwaitinfo(&heeded, nullptr);
    if (signal < 0 || signal == SIGCHLD) continue;
    const Instant came = Clock::now();
    if (is_warning(signal)) session.warn();
    std::this_thread::sleep_for(came + kSpread - Clock::now());
    const bool went_to_all = witnesses.at(signal)->has_seen(signal);
    if (went_to_all) witnesses[signal] = std::make_shared<Witness>();
    if (!went_to_all || ::getpgid(child) != ::getpgrp()) ::kill(child, signal);
  }
  if (is_lost || session.has_lost(mount)) {
    complain(
        fmt::format("the mount on {} has been taken away, as the kernel does when the file system under it "
                    "fails a lookup; the command was stopped, since it would have used the bare directory; "
                    "what it had closed still drains, so run it again",
                    printable(session.mount_point().native())));
    status = W_EXITCODE(kFailed, 0);
  }
  // The one that may have ended the command must not end this process too.
  ::sigemptyset(&heeded);
  ::sigaddset(&heeded, SIGINT);
  const timespec at_once{};
  ::sigtimedwait(&heeded, nullptr, &at_once);
  ::sigprocmask(SIG_UNBLOCK, &heeded, nullptr);
  return status;
}

}  // namespace cistern::cli
