#include "transport/async/waiting.hpp"

#include <algorithm>

namespace cistern {

Task<bool> AsyncCondVar::wait(Duration timeout) {
  // A waiter may outlive the condition variable, and so can't take itself off.
  if (waiters_.size() == waiters_.capacity()) {
    std::erase_if(waiters_, [](const auto& waiter) { return waiter.expired(); });
    waiters_.reserve(2 * waiters_.size());
  }
  const auto timer = loop_.make_timer(timeout);
  waiters_.push_back(timer);
  co_return co_await Loop::wait(*timer);
}

Task<bool> AsyncCondVar::wait_until(std::function<bool()> condition, Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  while (!condition()) {
    if (Clock::now() >= deadline) co_return false;
    co_await wait(deadline - Clock::now());
  }
  co_return true;
}

void AsyncCondVar::notify_all() {
  for (const auto& waiter : std::exchange(waiters_, {})) {
    if (const auto timer = waiter.lock()) loop_.wake(*timer);
  }
}

Task<Semaphore::Permit> Semaphore::acquire() {
  if (free_ > 0) {
    --free_;
  } else {
    const auto timer = loop_.make_timer(kNoDeadline);
    waiters_.push_back(timer);
    co_await Loop::wait(*timer);
  }
  co_return Permit(this);
}

void Semaphore::release() {
  while (!waiters_.empty()) {
    const auto timer = waiters_.front().lock();
    waiters_.pop_front();
    if (timer) return loop_.wake(*timer);
  }
  ++free_;
}

Async<> for_each_concurrently(Loop& loop, size_t count, size_t width, std::function<Async<>(size_t)> work) {
  Result<> outcome;
  size_t next = 0;
  const auto take_work = [&]() -> Task<> {
    while (outcome && next < count) {
      auto result = co_await work(next++);
      if (outcome) outcome = std::move(result);
    }
  };
  AsyncCondVar finished(loop);
  size_t helpers = 0;
  for (; helpers + 1 < std::min(count, width); ++helpers) {
    loop.spawn([&]() -> Task<> {
      co_await take_work();
      if (--helpers == 0) finished.notify_all();
    });
  }
  co_await take_work();
  while (helpers > 0) co_await finished.wait();
  co_return outcome;
}

}  // namespace cistern
