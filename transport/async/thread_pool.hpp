#pragma once

#include "transport/async/blocking_pool.hpp"

namespace cistern {

class ThreadPool final : public BlockingPool {
 public:
  ThreadPool(Loop& loop, size_t threads);
  ~ThreadPool() override;

  void post(std::move_only_function<void()> work) override;
  // Waits for the task, so that a thread can't get ahead of the loop.
  Result<> call_loop(std::move_only_function<Task<>()> task) override;
  [[nodiscard]] Duration longest_wait() const override {
    return unfinished_ == 0 ? Duration() : Clock::now() - last_progress_;
  }
  void join() override;

 private:
  struct Threads;

  Task<> run_erased(std::move_only_function<void()> work, Kind kind) override;

  Loop& loop_;
  std::atomic<bool> joining_ = false;
  size_t unfinished_ = 0;
  Instant last_progress_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace cistern
