#include "transport/async/loop.hpp"

#include <fcntl.h>

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/intrusive/list.hpp>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "transport/base/spinner.hpp"

namespace cistern {
namespace asio = boost::asio;
namespace {

// Waking a thread costs more than a small request, so the loop stays awake briefly after each.
constexpr Duration kSpin = 50us;
// Between two looks at the network and the timers, each of which is a system call.
constexpr size_t kReadyAtOnce = 64;

using Work = std::move_only_function<void()>;

// A coroutine that waits to be woken.
struct Suspension
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  // Owns the coroutine, and so this.
  Work resume;
};

struct Context : asio::io_context {
  using asio::io_context::shutdown;
};

Task<> await_descriptor(Loop& loop, int fd, asio::posix::descriptor_base::wait_type event) {
  int copy = -1;
  // Running out of descriptors must not end a daemon that holds undrained data.
  while ((copy = ::fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) co_await loop.sleep(100ms);
  asio::posix::stream_descriptor descriptor(co_await asio::this_coro::executor, copy);
  co_await descriptor.async_wait(event, asio::use_awaitable);
}

Task<> keep_and_run(std::move_only_function<Task<>()> start) { co_await start(); }

}  // namespace

struct Loop::State {
  using Agenda = std::multimap<Instant, WakeableTimer*>;
  struct Watch {
    Poller& poller;
    asio::posix::stream_descriptor descriptor;
    bool is_waiting = false;
  };

  // The timers that are set. Asio's own timers would go by another clock than `Clock`.
  Agenda agenda;
  boost::intrusive::list<Suspension, boost::intrusive::constant_time_size<false>> suspended;
  // What the loop has given itself to do. Asio's queue would poll the kernel after each.
  std::deque<Work> ready;
  bool is_ready_due = false;
  Context context;
  // Ends a sleep of the loop when the first timer is due. It takes descriptors, and `run_due` needs none.
  std::optional<asio::steady_timer> wake_up;
  Instant wakes_up_at = Instant::max();
  // Shared with the waits that are under way.
  std::vector<std::shared_ptr<Watch>> watches;
  bool abandoned = false;

  // Returns whether any was due.
  bool expire_timers(Instant now);

  void make_ready(Work work) {
    ready.push_back(std::move(work));
    if (!std::exchange(is_ready_due, true)) asio::post(context, [this] { run_ready(); });
  }

  void run_ready() {
    for (size_t count = 0; count < kReadyAtOnce && !ready.empty() && !context.stopped(); ++count) {
      Work work = std::move(ready.front());
      ready.pop_front();
      work();
    }
    is_ready_due = !ready.empty();
    if (is_ready_due) asio::post(context, [this] { run_ready(); });
  }

  // Asio destroys their coroutines when it shuts down.
  void drop_unfinished() {
    abandoned = true;
    while (!suspended.empty()) {
      ready.push_back(std::move(suspended.front().resume));
      suspended.pop_front();
    }
    ready.clear();
  }

  void set_wake_up() {
    if (agenda.empty() || agenda.begin()->first >= wakes_up_at) return;
    wakes_up_at = agenda.begin()->first;

    wake_up->expires_after(wakes_up_at - Clock::now());
    wake_up->async_wait([this](const boost::system::error_code& replaced) {
      if (!replaced) wakes_up_at = Instant::max();
    });
  }

  // Returns whether anything happened.
  [[nodiscard]] bool poll() const {
    bool happened = false;
    for (const auto& watch : watches) happened = watch->poller.progress() || happened;
    return happened;
  }

  // Returns whether the loop may sleep.
  [[nodiscard]] bool arm_pollers() const {
    return std::ranges::all_of(watches, [](const std::shared_ptr<Watch>& watch) {
      if (!watch->poller.arm()) return false;
      if (!std::exchange(watch->is_waiting, true)) {
        watch->descriptor.async_wait(
            asio::posix::descriptor_base::wait_read,
            [watch](const boost::system::error_code&) { watch->is_waiting = false; });
      }
      return true;
    });
  }
};

class Loop::WakeableTimer {
 public:
  WakeableTimer(State& state, Duration timeout) : state_(state) {
    if (timeout < kNoDeadline) place_ = state.agenda.emplace(Clock::now() + std::max(timeout, 1ns), this);
  }
  WakeableTimer(const WakeableTimer&) = delete;
  ~WakeableTimer() { leave_agenda(); }

  void suspend(Work resume) {
    suspension_.resume = std::move(resume);
    state_.suspended.push_back(suspension_);
  }

  void ring() {
    leave_agenda();
    rung = true;
    if (!suspension_.is_linked()) return;
    suspension_.unlink();
    state_.make_ready(std::move(suspension_.resume));
  }

  bool rung = false;
  bool woken = false;

 private:
  void leave_agenda() {
    if (place_) state_.agenda.erase(*std::exchange(place_, std::nullopt));
  }

  State& state_;
  Suspension suspension_;
  std::optional<State::Agenda::iterator> place_;
};

bool Loop::State::expire_timers(Instant now) {
  bool has_rung = false;
  for (; !agenda.empty() && agenda.begin()->first <= now; has_rung = true) agenda.begin()->second->ring();
  return has_rung;
}

Loop::Loop() : state_(std::make_unique<State>()) {}
Loop::~Loop() { state_->drop_unfinished(); }

void Loop::post(std::move_only_function<void()> work) {
  if (state_->context.get_executor().running_in_this_thread()) return state_->make_ready(std::move(work));
  asio::post(state_->context, std::move(work));
}

void Loop::spawn(std::move_only_function<Task<>()> start) {
  post([this, start = std::move(start)]() mutable {
    asio::co_spawn(state_->context.get_executor(), keep_and_run(std::move(start)),
                   [](const std::exception_ptr& bug) {
                     if (bug) std::rethrow_exception(bug);
                   });
  });
}

void Loop::add_poller(Poller& poller) {
  asio::posix::stream_descriptor descriptor(state_->context,
                                            ::fcntl(poller.wake_descriptor(), F_DUPFD_CLOEXEC, 0));
  state_->watches.push_back(std::make_shared<State::Watch>(poller, std::move(descriptor)));
}

void Loop::remove_poller(Poller& poller) {
  const auto watch =
      std::ranges::find(state_->watches, &poller, [](const auto& one) { return &one->poller; });
  if (watch == state_->watches.end()) return;
  (*watch)->descriptor.close();
  state_->watches.erase(watch);
}

Task<> Loop::sleep(Duration duration) {
  WakeableTimer wakeable(*state_, duration);
  co_await wait(wakeable);
}

Task<> Loop::readable(int fd) { return await_descriptor(*this, fd, asio::posix::descriptor_base::wait_read); }

Task<> Loop::writable(int fd) {
  return await_descriptor(*this, fd, asio::posix::descriptor_base::wait_write);
}

void Loop::run() {
  Context& context = state_->context;
  context.restart();
  // Now, while there are descriptors to be had.
  if (!state_->wake_up) state_->wake_up.emplace(context);
  const auto keep_running = asio::make_work_guard(context.get_executor());
  Spinner spinner;
  for (Instant last_event = Clock::now(); !context.stopped();) {
    const Instant now = Clock::now();
    const bool rang = state_->expire_timers(now);
    // One handler at a time, so that a busy queue cannot starve the poller.
    const bool handled = context.poll_one() > 0;
    const bool polled = state_->poll();
    if (!rang && !handled && !polled) {
      if (now - last_event < kSpin && spinner.spin()) continue;
      if (!state_->arm_pollers()) {
        std::this_thread::yield();
        continue;
      }
      state_->set_wake_up();
      context.run_one();
    }
    last_event = Clock::now();
  }
}

Instant Loop::run_due() {
  const State::Agenda& agenda = state_->agenda;
  state_->context.get_executor().on_work_started();  // Else Asio stops once it is idle.
  state_->expire_timers(Clock::now());
  state_->context.poll();
  return agenda.empty() ? Instant::max() : agenda.begin()->first;
}

void Loop::stop() { state_->context.stop(); }

void Loop::abandon() {
  while (!state_->watches.empty()) remove_poller(state_->watches.back()->poller);
  state_->drop_unfinished();
  state_->context.shutdown();
}

std::shared_ptr<Loop::WakeableTimer> Loop::make_timer(Duration timeout) {
  return std::make_shared<WakeableTimer>(*state_, timeout);
}

Task<bool> Loop::wait(WakeableTimer& wakeable) {
  if (!wakeable.rung) {
    co_await asio::async_initiate<const asio::use_awaitable_t<>&, void()>(
        [&wakeable](auto resume) { wakeable.suspend(std::move(resume)); }, asio::use_awaitable);
  }
  co_return wakeable.woken;
}

void Loop::wake(WakeableTimer& wakeable) {
  if (state_->abandoned) return;
  wakeable.woken = true;
  wakeable.ring();
}

}  // namespace cistern
