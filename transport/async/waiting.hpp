#pragma once

#include <deque>
#include <vector>

#include "transport/async/loop.hpp"

// How coroutines on the loop wait for each other. None of this is thread-safe.
namespace cistern {

// A condition variable.
class AsyncCondVar {
 public:
  explicit AsyncCondVar(Loop& loop) : loop_(loop) {}

  // Returns false on a timeout.
  Task<bool> wait(Duration timeout = kNoDeadline);
  Task<bool> wait_until(std::function<bool()> condition, Duration timeout = kNoDeadline);
  void notify_all();
  // With some whose time has run out.
  [[nodiscard]] size_t waiters() const { return waiters_.size(); }

 private:
  Loop& loop_;
  std::vector<std::weak_ptr<Loop::WakeableTimer>> waiters_;
};

// Admits a limited number of holders, in order of arrival.
class Semaphore {
  struct Release {
    void operator()(Semaphore* semaphore) const { semaphore->release(); }
  };

 public:
  using Permit = std::unique_ptr<Semaphore, Release>;

  Semaphore(Loop& loop, size_t permits) : loop_(loop), free_(permits) {}
  Task<Permit> acquire();
  [[nodiscard]] bool is_taken() const { return free_ == 0; }

 private:
  void release();

  Loop& loop_;
  size_t free_;
  std::deque<std::weak_ptr<Loop::WakeableTimer>> waiters_;
};

// Runs `work(0)` to `work(count - 1)`, at most `width` at once. After an error it starts no more, waits for
// those running, and returns that error.
Async<> for_each_concurrently(Loop& loop, size_t count, size_t width, std::function<Async<>(size_t)> work);

}  // namespace cistern
