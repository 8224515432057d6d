#pragma once

#include <algorithm>
#include <atomic>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Whether programs are writing just now, so that copying what they have closed should wait: the job stalls
// for as long as they take. Never for long, since that data is on one node meanwhile. Thread-safe.
class WriteActivity {
 public:
  static constexpr Duration kPause = 10ms;
  static constexpr Duration kLongestPrecedence = 1s;

  void note_write(Instant now) {
    if (now - last_write_.exchange(now, std::memory_order_relaxed) >= kPause) began_ = now;
  }
  [[nodiscard]] Instant last_write() const { return last_write_; }

  // Over copying bytes that were written at `written` or later.
  [[nodiscard]] bool has_precedence(Instant now, Instant written) const {
    return now - last_write_.load() < kPause && now - std::min(began_.load(), written) < kLongestPrecedence;
  }

 private:
  std::atomic<Instant> last_write_;
  std::atomic<Instant> began_;
};

}  // namespace cistern::fs
