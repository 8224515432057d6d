#pragma once

#include <optional>

#include "fs/layer.hpp"
#include "transport/base/moving_rate.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// How fast the job's uploads have gone lately, counting only the time in which any was under way.
class UploadThroughput {
 public:
  // In bytes. Without it, the pace of a few lines of log would be taken for the store's bandwidth.
  static constexpr double kCostOfFile = 1 << 20;
  void note_start(Instant now) {
    note(0, 0, now);
    ++running_;
  }
  void note_bytes(uint64_t bytes, Instant now) { note(static_cast<double>(bytes), 0, now); }
  void note_end(bool succeeded, Instant now) {
    note(0, succeeded ? 1 : 0, now);
    --running_;
  }

  [[nodiscard]] bool is_running() const { return running_ > 0; }

  // Both are empty until something has been uploaded.
  [[nodiscard]] std::optional<double> bytes_per_second(Instant now) const {
    if (cost_.amount() == 0) return std::nullopt;
    return bytes_.per_second(busy_time(now));
  }
  [[nodiscard]] std::optional<double> seconds_for(uint64_t bytes, uint64_t files, Instant now) const {
    if (cost_.amount() == 0) return std::nullopt;
    return (static_cast<double>(bytes) + kCostOfFile * static_cast<double>(files)) /
           cost_.per_second(busy_time(now));
  }

 private:
  static constexpr Duration kMemory = 20s;

  [[nodiscard]] Duration busy_time(Instant now) const { return running_ > 0 ? now - noted_ : Duration(); }

  void note(double bytes, double files, Instant now) {
    bytes_.add(bytes, busy_time(now));
    cost_.add(bytes + kCostOfFile * files, busy_time(now));
    noted_ = now;
  }

  size_t running_ = 0;
  Instant noted_;
  MovingRate bytes_{kMemory};
  // Of bytes and files together.
  MovingRate cost_{kMemory};
};

}  // namespace cistern::fs
