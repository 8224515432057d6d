#pragma once

#include <algorithm>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Earns bytes at a rate that may change at any time. It starts empty, and saves next to nothing while nobody
// waits, so that no second sees much more than the rate.
class TokenBucket {
 public:
  // Returns how long it will be until `bytes` have been earned; or zero, and then they are spent.
  Duration take(uint64_t bytes, double bytes_per_second, Instant now) {
    const auto wanted = static_cast<double>(bytes);
    const double most = (is_awaited_ ? wanted : 0) + bytes_per_second * in_seconds(kSavings);
    earned_ = std::min(most, earned_ + bytes_per_second * in_seconds(now - noted_));
    noted_ = now;
    is_awaited_ = earned_ < wanted;
    if (is_awaited_) return to_duration(std::min(3600.0, (wanted - earned_) / bytes_per_second)) + 1us;
    earned_ -= wanted;
    return {};
  }

  // Nobody waits any more.
  void rest() { is_awaited_ = false; }

 private:
  static constexpr Duration kSavings = 50ms;

  double earned_ = 0;
  Instant noted_;
  bool is_awaited_ = false;
};

}  // namespace cistern::fs
