#include "transport/async/thread_pool.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>

namespace cistern {

struct ThreadPool::Threads : boost::asio::thread_pool {
  using boost::asio::thread_pool::thread_pool;
};

ThreadPool::ThreadPool(Loop& loop, size_t threads)
    : loop_(loop), threads_(std::make_unique<Threads>(threads)) {
  loop.appoint_deputy();
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::join() {
  joining_ = true;
  threads_->stop();
  threads_->join();
}

void ThreadPool::post(std::move_only_function<void()> work) {
  boost::asio::post(threads_->get_executor(), std::move(work));
}

Task<> ThreadPool::run_erased(std::move_only_function<void()> work, Kind kind) {
  const auto done = loop_.make_timer(kNoDeadline);
  const auto call = [this, &work, timer = done.get()] {
    work();
    loop_.post([this, timer] { loop_.wake(*timer); });
  };
  if (kind == Kind::kAny) {
    post(call);
  } else {
    loop_.send_on_errand(call, [this, call] {
      post([this, call] {
        const Loop::Borrower borrower(loop_);
        call();
      });
    });
  }
  if (unfinished_++ == 0) last_progress_ = Clock::now();
  co_await Loop::wait(*done);
  --unfinished_;
  last_progress_ = Clock::now();
}

Result<> ThreadPool::call_loop(std::move_only_function<Task<>()> task) {
  std::promise<void> ended;
  const std::future<void> end = ended.get_future();
  loop_.spawn([task = std::move(task), ended = std::move(ended)]() mutable -> Task<> {
    co_await task();
    ended.set_value();
  });
  while (end.wait_for(100ms) != std::future_status::ready) {
    if (joining_) return fail(ECANCELED);
  }
  return {};
}

}  // namespace cistern
