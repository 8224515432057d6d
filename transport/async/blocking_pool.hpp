#pragma once

#include <atomic>
#include <optional>
#include <type_traits>

#include "transport/async/loop.hpp"

namespace cistern {

// Where calls that block are made, so that the loop never does.
class BlockingPool {
 public:
  virtual ~BlockingPool() = default;

  // A brief call on a local disk, which a program waits for, is not worth waking a thread. Whoever is
  // running an idle loop makes it, and whoever makes it borrows the loop.
  enum class Kind : uint8_t { kAny, kBrief };

  // Calls `work` on a pool thread, and resumes on the loop with its result.
  template <class Work>
  Task<std::invoke_result_t<Work&>> run(Work work, Kind kind = Kind::kAny) {
    if constexpr (std::is_void_v<std::invoke_result_t<Work&>>) {
      co_await run_erased([&] { work(); }, kind);
    } else {
      std::optional<std::invoke_result_t<Work&>> result;
      co_await run_erased([&] { result.emplace(work()); }, kind);
      co_return std::move(*result);
    }
  }

  // From any thread, for work that nobody waits for.
  virtual void post(std::move_only_function<void()> work) = 0;

  // From within `work`: has the loop run `task` before `run` returns. ECANCELED once the loop has stopped.
  virtual Result<> call_loop(std::move_only_function<Task<>()> task) = 0;

  // For how long work has been waiting with none of it finishing.
  [[nodiscard]] virtual Duration longest_wait() const = 0;

  // Drops queued work and waits for running work, but not for an errand: see Loop::stop_lending. Comes
  // before Loop::abandon.
  virtual void join() = 0;

 private:
  virtual Task<> run_erased(std::move_only_function<void()> work, Kind kind) = 0;
};

}  // namespace cistern
