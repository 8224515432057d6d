#pragma once

#include "transport/base/time.hpp"

namespace cistern {

// How much of something has lately been done in a second of work. Older work fades, so that about `memory` of
// it counts.
class MovingRate {
 public:
  explicit MovingRate(Duration memory) : memory_(in_seconds(memory)) {}

  void add(double amount, Duration time) {
    seconds_ += in_seconds(time);
    amount_ += amount;
    const double kept = seconds_ > memory_ ? memory_ / seconds_ : 1;
    seconds_ *= kept;
    amount_ *= kept;
  }

  [[nodiscard]] double amount() const { return amount_; }
  [[nodiscard]] double seconds() const { return seconds_; }
  // `unfinished` is work that has yet to be added.
  [[nodiscard]] double per_second(Duration unfinished = {}) const {
    return amount_ / std::max(1e-6, seconds_ + in_seconds(unfinished));
  }

 private:
  double memory_;
  double amount_ = 0;
  double seconds_ = 0;
};

}  // namespace cistern
