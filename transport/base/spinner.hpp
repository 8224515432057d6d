#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

#include "transport/base/time.hpp"

namespace cistern {

// Keeps threads awake for work that is about to come, which is quicker than waking them. That holds only
// while no program computes on their cores: a thread that has yielded to one waits out its whole time slice,
// where a sleeping thread would be let in at once. Thread-safe.
class Spinner {
 public:
  // Yields the core. Returns false if the thread had better sleep.
  bool spin() {
    const Instant before = Clock::now();
    if (!pays_at(before)) return false;
    std::this_thread::yield();
    note_yield(before, Clock::now());
    return true;
  }

  [[nodiscard]] bool pays_at(Instant now) const {
    return now >= rests_until_.load(std::memory_order_relaxed);
  }

  void note_yield(Instant from, Instant to) {
    const Duration loss = to - from;
    // Another thread may have noted the same loss.
    if (loss < kTimeSlice || from < last_loss_.load()) return;
    const Instant paying_since = std::max(last_loss_.exchange(to), rests_until_.load());
    if (from - paying_since < kGainOverLoss * loss)
      rests_until_ = to + std::min(kRestOverLoss * loss, kLongestRest);
  }

 private:
  static constexpr Duration kTimeSlice = 700us;
  // The daemon's own threads take a slice now and then. Only losses in close succession mean a program.
  static constexpr int kGainOverLoss = 4;
  // So finding out that the cores are still taken costs 2 to 4% of the time.
  static constexpr int kRestOverLoss = 50;
  static constexpr Duration kLongestRest = 500ms;

  std::atomic<Instant> rests_until_;
  std::atomic<Instant> last_loss_;
};

}  // namespace cistern
