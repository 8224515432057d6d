#pragma once

#include "transport/base/time.hpp"

namespace cistern {

// The pauses between attempts: each is twice the last, up to a limit.
class Backoff {
 public:
  explicit Backoff(Duration first, Duration longest = kNoDeadline)
      : first_(first), longest_(longest), next_(first) {}

  Duration next() {
    const Duration pause = std::min(next_, longest_);
    next_ = 2 * pause;
    total_ += pause;
    return pause;
  }

  // Of all pauses so far.
  [[nodiscard]] Duration total() const { return total_; }
  void reset() { *this = Backoff(first_, longest_); }

 private:
  Duration first_;
  Duration longest_;
  Duration next_;
  Duration total_{};
};

}  // namespace cistern
