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

#include "transport/async/baton.hpp"
#include "transport/async/deputy.hpp"
#include "transport/base/backoff.hpp"
#include "transport/base/spinner.hpp"

namespace cistern {
namespace asio = boost::asio;
namespace {

// Waking a thread costs more than a small request, so the loop stays awake briefly after each.
constexpr Duration kSpin = 50us;
// Between two looks at the network and the timers, each of which is a system call.
constexpr size_t kReadyAtOnce = 64;
// Between two looks at other descriptors, while the loop is awake.
constexpr Duration kDescriptorInterval = 1ms;
// A borrower has work of its own to go back to.
constexpr Duration kLongestLoan = 500us;

using Work = Loop::Work;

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

// The baton guards all of this but its atomics and Asio's context.
struct Loop::State {
  using Agenda = std::multimap<Instant, WakeableTimer*>;
  struct Watch {
    Poller& poller;
    asio::posix::stream_descriptor descriptor;
    std::atomic<bool> is_waiting = false;

    [[nodiscard]] bool is_armed() const { return is_waiting && poller.is_armed(); }
  };
  // Sends the coroutines' work through the loop's own queue. Asio's context only waits for descriptors.
  struct Executor {
    State* state;

    [[nodiscard]] asio::execution_context& query(asio::execution::context_t /*tag*/) const noexcept {
      return state->context;
    }
    static constexpr auto query(asio::execution::blocking_t /*tag*/) noexcept {
      return asio::execution::blocking_t::never;
    }
    void execute(auto work) const { state->post(std::move(work)); }
    bool operator==(const Executor&) const noexcept = default;
  };

  // The loop that this thread is running, and its way to borrow one.
  static inline thread_local const State* running = nullptr;
  static inline thread_local Borrower* borrower = nullptr;

  // The timers that are set. Asio's own timers would go by another clock than `Clock`.
  Agenda agenda;
  boost::intrusive::list<Suspension, boost::intrusive::constant_time_size<false>> suspended;
  std::deque<Work> ready;
  Baton baton{[this] { asio::post(context, [] {}); }};
  std::atomic<size_t> errands = 0;
  std::atomic<bool> lends = false;
  std::atomic<bool> is_stopping = false;
  Context context;
  // Ends a sleep of the loop when the first timer is due. It takes descriptors, and `run_due` needs none.
  std::optional<asio::steady_timer> wake_up;
  Instant wakes_up_at = Instant::max();
  // Shared with the waits that are under way.
  std::vector<std::shared_ptr<Watch>> watches;
  bool abandoned = false;
  // What the loop's own thread is to do next if it is idle, and what is to be done otherwise.
  std::optional<std::pair<Work, Work>> own_errand;
  bool takes_errands = false;
  // The deputy is to give the loop back.
  std::atomic<bool> is_owner_back = false;
  std::optional<Deputy> deputy;

  void post(Work work) {
    if (running == this) return ready.push_back(std::move(work));
    if (borrower == nullptr || &borrower->state_ != this) return baton.post(std::move(work));
    borrower->has_posted_ = true;
    baton.post_quietly(std::move(work));
  }

  // When a borrower must give it back; empty on the loop's own thread, and on its deputy.
  using Loan = std::optional<Instant>;
  [[nodiscard]] bool may_go_on(Loan loan) const {
    return !is_stopping && !is_owner_back && (!loan || (lends && Clock::now() < *loan));
  }

  // These return whether anything happened.
  bool expire_timers(Instant now);

  bool run_ready(Loan loan) {
    size_t count = 0;
    for (; count < kReadyAtOnce && !ready.empty() && may_go_on(loan); ++count) {
      Work work = std::move(ready.front());
      ready.pop_front();
      work();
    }
    return count > 0;
  }

  bool run_once(Loan loan) {
    baton.take_posted(ready);
    bool happened = expire_timers(Clock::now());
    happened = run_ready(loan) || happened;
    for (const auto& watch : watches) {
      if (!loan || !watch->is_armed()) happened = watch->poller.progress() || happened;
    }
    return happened || !ready.empty();
  }

  // Sees to it that any event wakes the loop's own thread. Returns false if one is pending.
  bool set_alarms() {
    for (const std::shared_ptr<Watch>& watch : watches) {
      if (watch->is_armed()) continue;
      if (!watch->poller.arm()) return false;
      if (watch->is_waiting.exchange(true)) continue;
      watch->descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                                   [watch](const boost::system::error_code&) { watch->is_waiting = false; });
    }
    const Instant now = Clock::now();
    if (wakes_up_at <= now) wakes_up_at = Instant::max();
    if (agenda.empty() || agenda.begin()->first >= wakes_up_at) return true;
    wakes_up_at = agenda.begin()->first;
    wake_up->expires_after(wakes_up_at - now);
    wake_up->async_wait([](const boost::system::error_code&) {});
    return true;
  }

  void take_baton_back() {
    running = nullptr;
    while (!baton.take_or_sleep()) context.run_one();
    running = this;
  }

  // It begins and ends with the baton.
  void run_as_owner() {
    Spinner spinner;
    for (Instant last_event = Clock::now(), last_look; may_go_on({});) {
      const Instant now = Clock::now();
      if (now - last_look >= kDescriptorInterval) {
        context.poll();
        last_look = now;
      }
      if (run_once({})) {
        if (own_errand) do_own_errand();
        last_event = Clock::now();
      } else if (now - last_event < kSpin && spinner.pays_at(now)) {
        if (!baton.put_down(Baton::Alarms::kUnset)) continue;
        spinner.spin();
        take_baton_back();
      } else if (!set_alarms() || !ready.empty()) {
        std::this_thread::yield();
      } else if (baton.put_down_to_sleep()) {
        running = nullptr;
        context.run_one();
        take_baton_back();
      }
    }
  }

  void do_own_errand() {
    auto [errand, otherwise] = *std::exchange(own_errand, std::nullopt);
    // A busy loop gains more from a second core than it loses by waking a thread.
    if (!ready.empty() || !deputy) return otherwise();
    ++errands;
    takes_errands = false;
    running = nullptr;
    baton.leave();
    if (!deputy->cover(std::move(errand))) take_baton_back();
    running = this;
    is_owner_back = false;
    takes_errands = true;
    --errands;
  }

  void run_as_borrower() {
    using enum Baton::Alarms;
    if (!baton.try_take()) return;
    running = this;
    bool is_done = false;
    for (const Loan loan = Clock::now() + kLongestLoan; !is_done && may_go_on(loan);)
      is_done = !run_once(loan) &&
                (baton.put_down(kUnset) || (set_alarms() && ready.empty() && baton.put_down(kSet)));
    running = nullptr;
    if (!is_done) baton.hand_back();
  }

  // Asio destroys a coroutine by posting that.
  void drop_unfinished() {
    abandoned = true;
    while (!suspended.empty()) {
      ready.push_back(std::move(suspended.front().resume));
      suspended.pop_front();
    }
    context.shutdown();
    for (baton.take_posted(ready); !ready.empty(); baton.take_posted(ready)) ready.clear();
  }
};

Loop::Borrower::Borrower(Loop& loop) : state_(*loop.state_) {
  INVARIANT(State::borrower == nullptr && State::running == nullptr);
  State::borrower = this;
}

Loop::Borrower::~Borrower() {
  while (std::exchange(has_posted_, false)) {
    state_.run_as_borrower();
    if (!errand_) continue;
    std::exchange(errand_, nullptr)();
    --state_.errands;
  }
  State::borrower = nullptr;
}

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
    state_.ready.push_back(std::move(suspension_.resume));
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

void Loop::post(Work work) { state_->post(std::move(work)); }

void Loop::spawn(std::move_only_function<Task<>()> start) {
  asio::co_spawn(asio::any_io_executor(State::Executor{state_.get()}), keep_and_run(std::move(start)),
                 [](const std::exception_ptr& bug) {
                   if (bug) std::rethrow_exception(bug);
                 });
}

void Loop::appoint_deputy() {
  State& state = *state_;
  if (state.deputy) return;
  state.deputy.emplace(
      [&state] {
        state.take_baton_back();
        state.run_as_owner();
        State::running = nullptr;
      },
      [&state] {
        state.is_owner_back = true;
        state.baton.post([] {});
      });
}

void Loop::send_on_errand(Work errand, Work otherwise) {
  State& state = *state_;
  Borrower* const borrower = State::borrower;
  if (state.lends && borrower != nullptr && !borrower->errand_) {
    borrower->errand_ = std::move(errand);
    ++state.errands;
  } else if (state.lends && borrower == nullptr && state.takes_errands && !state.own_errand) {
    state.own_errand.emplace(std::move(errand), std::move(otherwise));
  } else {
    otherwise();
  }
}

Task<> Loop::stop_lending() {
  state_->lends = false;
  Backoff backoff(1ms, 100ms);
  do {
    co_await sleep(backoff.next());
  } while (state_->errands > 0);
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
  State& state = *state_;
  state.context.restart();
  // Now, while there are descriptors to be had.
  if (!state.wake_up) state.wake_up.emplace(state.context);
  const auto keep_running = asio::make_work_guard(state.context.get_executor());
  const State* const outer = std::exchange(State::running, &state);
  state.lends = true;
  state.takes_errands = true;
  state.run_as_owner();
  state.takes_errands = false;
  state.is_stopping = false;
  State::running = outer;
}

Instant Loop::run_due() {
  State& state = *state_;
  state.context.get_executor().on_work_started();  // Else Asio stops once it is idle.
  const State* const outer = std::exchange(State::running, &state);
  state.expire_timers(Clock::now());
  do {
    state.baton.take_posted(state.ready);
  } while (state.run_ready({}) || state.context.poll() > 0);
  State::running = outer;
  return state.agenda.empty() ? Instant::max() : state.agenda.begin()->first;
}

void Loop::stop() {
  state_->is_stopping = true;
  post([] {});
}

void Loop::abandon() {
  while (!state_->watches.empty()) remove_poller(state_->watches.back()->poller);
  state_->drop_unfinished();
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
