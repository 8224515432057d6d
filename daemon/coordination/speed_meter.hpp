#pragma once

#include <deque>

#include "daemon/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// The recent speed of uploads that report their bytes in large steps. It measures from step to step.
class SpeedMeter {
 public:
  static constexpr Duration kWindow = 1500ms;

  // `bytes` are all so far.
  void note(uint64_t bytes, Instant now) {
    if (steps_.empty() || steps_.back().second != bytes) steps_.emplace_back(now, bytes);
    while (steps_.size() > 2 && steps_.back().first - steps_[1].first >= kWindow) steps_.pop_front();
  }
  void reset() { steps_.clear(); }

  // 0 until it has measured for long enough.
  [[nodiscard]] double bytes_per_second() const {
    const Duration span = steps_.empty() ? 0s : steps_.back().first - steps_.front().first;
    return span < kWindow / 2
               ? 0
               : static_cast<double>(steps_.back().second - steps_.front().second) / in_seconds(span);
  }

 private:
  std::deque<std::pair<Instant, uint64_t>> steps_;
};

}  // namespace cistern::daemon
