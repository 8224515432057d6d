#pragma once

#include <utility>

#include <boost/asio/awaitable.hpp>
#include <functional>
#include <memory>

#include "transport/base/error.hpp"
#include "transport/base/time.hpp"

namespace cistern {

template <class T = void>
using Task = boost::asio::awaitable<T>;

// A coroutine that can fail.
template <class T = void>
using Async = Task<Result<T>>;

// An event source that is polled while the loop is busy, and wakes it through a descriptor otherwise.
class Poller {
 public:
  virtual ~Poller() = default;
  // Returns whether anything happened.
  virtual bool progress() = 0;
  // Returns false if events are pending, so that the loop must not sleep.
  virtual bool arm() = 0;
  // Whether nothing has used it since then.
  [[nodiscard]] virtual bool is_armed() const = 0;
  [[nodiscard]] virtual int wake_descriptor() const = 0;
};

// Runs all control logic, on one thread at a time: its own, its deputy, or one that has borrowed it. `post`,
// `spawn` and `stop` may be called from any thread.
class Loop {
  struct State;

 public:
  using Work = std::move_only_function<void()>;

  // Waking a thread costs more than most control logic does. So what a thread posts while it has one of these
  // does not wake the loop. If the loop is idle when this ends, the thread runs it for a while; it must hold
  // no lock then, and must not wait for the loop before.
  class Borrower {
   public:
    explicit Borrower(Loop& loop);
    Borrower(const Borrower&) = delete;
    ~Borrower();

   private:
    friend Loop;

    State& state_;
    bool has_posted_ = false;
    Work errand_;
  };

  Loop();
  ~Loop();

  void post(Work work);
  // Runs the coroutine that `start` returns. `start` lives until it ends, so it may capture.
  void spawn(std::move_only_function<Task<>()> start);
  // Starts a thread that runs the loop whenever an errand holds its own thread up. Without one, that thread
  // does no errands.
  void appoint_deputy();
  // On the loop. The thread that is running it puts it down and does `errand`, which may block. If that
  // thread can't be spared, `otherwise` is called on the loop instead.
  void send_on_errand(Work errand, Work otherwise);
  // Lends it to no other thread from now on. Resumes on its own, once no errand is under way.
  Task<> stop_lending();
  void add_poller(Poller& poller);
  void remove_poller(Poller& poller);

  Task<> sleep(Duration duration);
  // These wait until `fd` can be read, or written.
  Task<> readable(int fd);
  Task<> writable(int fd);

  void run();
  // Instead of `run`, for a caller that drives the time: does all that is due, and returns when more will be.
  Instant run_due();
  void stop();
  // Destroys the unfinished coroutines. Call it after `run`, while what they refer to is still alive.
  void abandon();

  // One coroutine's wait, which `wake` ends early.
  class WakeableTimer;
  std::shared_ptr<WakeableTimer> make_timer(Duration timeout);
  // Returns whether the timer was woken before its time.
  static Task<bool> wait(WakeableTimer& timer);
  void wake(WakeableTimer& timer);

 private:
  std::unique_ptr<State> state_;
};

}  // namespace cistern
