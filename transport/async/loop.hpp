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
  [[nodiscard]] virtual int wake_descriptor() const = 0;
};

// The one thread on which all control logic runs. `post`, `spawn` and `stop` may be called from any thread.
class Loop {
 public:
  Loop();
  ~Loop();

  void post(std::move_only_function<void()> work);
  // Runs the coroutine that `start` returns. `start` lives until it ends, so it may capture.
  void spawn(std::move_only_function<Task<>()> start);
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
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cistern
