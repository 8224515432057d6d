#pragma once

#include <atomic>
#include <optional>
#include <type_traits>

#include "transport/runtime/loop.hpp"

namespace cistern {

// Threads for calls that block, so that the loop never does.
class BlockingPool {
 public:
  BlockingPool(Loop& loop, size_t threads);
  ~BlockingPool();

  // Calls `work` on a pool thread, and resumes on the loop with its result.
  template <class Work>
  Task<std::invoke_result_t<Work&>> run(Work work) {
    if constexpr (std::is_void_v<std::invoke_result_t<Work&>>) {
      co_await run_erased([&] { work(); });
    } else {
      std::optional<std::invoke_result_t<Work&>> result;
      co_await run_erased([&] { result.emplace(work()); });
      co_return std::move(*result);
    }
  }

  // For how long work has been waiting with none of it finishing.
  [[nodiscard]] Duration longest_wait() const {
    return unfinished_ == 0 ? Duration() : Clock::now() - last_progress_;
  }

  // Drops queued work and waits for running work. Comes before Loop::abandon.
  void join();
  // For work that waits for the loop, which has stopped by then.
  [[nodiscard]] bool is_joining() const { return joining_; }
  // In simulated time, work runs on the loop itself, and so can't wait for it.
  [[nodiscard]] bool has_threads() const { return threads_ != nullptr; }

 private:
  Task<> run_erased(std::move_only_function<void()> work);

  struct Threads;
  Loop& loop_;
  std::atomic<bool> joining_ = false;
  size_t unfinished_ = 0;
  Instant last_progress_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace cistern
