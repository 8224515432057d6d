#pragma once

#include <algorithm>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Whether the job is making one file right after another, and would be slowed by their uploads.
class JobPrecedence {
 public:
  void note_record(Instant now) {
    if (now >= ends_) began_ = now;
    ends_ = std::clamp(ends_ + kEarnedByRecord, now + kShortestPause, now + kLongestPause);
  }
  [[nodiscard]] bool holds(Instant now) const { return now < ends_ && now - began_ < kLongest; }

 private:
  // More records earn a longer pause, or one hiccup would set thousands of uploads going.
  static constexpr Duration kShortestPause = 10ms;
  static constexpr Duration kLongestPause = 100ms;
  static constexpr Duration kEarnedByRecord = 1ms;
  // Closed files must not stay off the store for long.
  static constexpr Duration kLongest = 10s;

  Instant began_;
  Instant ends_;
};

}  // namespace cistern::fs
