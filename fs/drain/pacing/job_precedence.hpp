#pragma once

#include <algorithm>

#include "fs/layer.hpp"
#include "meta/model/layout.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Whether the job is making one file right after another, and would be slowed by their uploads.
class JobPrecedence {
 public:
  void note(const Record& record, Instant now) {
    // The logs of thousands of ranks never pause.
    if (record.background()) return;
    if (now >= pauses_at_) expires_at_ = now + kLongest;
    pauses_at_ = std::clamp(pauses_at_ + kEarnedByRecord, now + kShortestPause, now + kLongestPause);
    if (record.kind() == Record::WRITE && stored_bytes(record.patch()) <= kLargestSmallFile && holds(now))
      expires_at_ = std::min(expires_at_ + kEarnedByRecord, now + kLongest);
  }
  [[nodiscard]] bool holds(Instant now) const { return now < pauses_at_ && now < expires_at_; }

 private:
  // More records earn a longer pause, or one hiccup would set thousands of uploads going.
  static constexpr Duration kShortestPause = 10ms;
  static constexpr Duration kLongestPause = 100ms;
  static constexpr Duration kEarnedByRecord = 1ms;
  // The store must not idle for long. But uploading a small file costs the daemons more than making it, so
  // each of those earns more time.
  static constexpr Duration kLongest = 10s;
  static constexpr uint64_t kLargestSmallFile = 128 << 10U;

  // If no further record comes.
  Instant pauses_at_;
  Instant expires_at_;
};

}  // namespace cistern::fs
