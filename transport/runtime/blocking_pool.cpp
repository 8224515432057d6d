#include "transport/runtime/blocking_pool.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace cistern {

struct BlockingPool::Threads : boost::asio::thread_pool {
  using boost::asio::thread_pool::thread_pool;
};

BlockingPool::BlockingPool(Loop& loop, size_t threads)
    : loop_(loop), threads_(simulated_time != nullptr ? nullptr : std::make_unique<Threads>(threads)) {}

BlockingPool::~BlockingPool() = default;

void BlockingPool::join() {
  joining_ = true;
  if (!threads_) return;
  threads_->stop();
  threads_->join();
}

Task<> BlockingPool::run_erased(std::move_only_function<void()> work) {
  if (!threads_) {
    work();
    co_return co_await loop_.sleep(simulated_time->blocking());
  }
  const auto done = loop_.make_alarm(kNoDeadline);
  boost::asio::post(threads_->get_executor(), [this, &work, alarm = done.get()] {
    work();
    loop_.post([this, alarm] { loop_.wake(*alarm); });
  });
  if (unfinished_++ == 0) last_progress_ = Clock::now();
  co_await Loop::wait(*done);
  --unfinished_;
  last_progress_ = Clock::now();
}

}  // namespace cistern
