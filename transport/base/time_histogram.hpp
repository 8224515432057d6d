#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>

#include "transport/base/time.hpp"

namespace cistern {

// Counts durations in buckets that grow by √2, from a microsecond to a minute. Thread-safe.
class TimeHistogram {
 public:
  static constexpr size_t kBuckets = 54;

  // In seconds. The last bucket also takes all that is longer.
  static double upper_bound(size_t bucket) { return 1e-6 * std::exp2(static_cast<double>(bucket) / 2); }

  void note(Duration time) {
    const uint64_t micros = std::clamp<Duration>(time + 999ns, 1us, 30min) / 1us;
    const size_t bucket = std::bit_width(micros * micros - 1);
    counts_.at(std::min(bucket, kBuckets - 1)).fetch_add(1, std::memory_order_relaxed);
    nanoseconds_.fetch_add(time / 1ns, std::memory_order_relaxed);
  }

  [[nodiscard]] uint64_t count(size_t bucket) const { return counts_.at(bucket); }
  [[nodiscard]] Duration sum() const { return nanoseconds_.load() * 1ns; }

 private:
  std::array<std::atomic<uint64_t>, kBuckets> counts_{};
  std::atomic<int64_t> nanoseconds_ = 0;
};

}  // namespace cistern
