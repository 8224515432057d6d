#pragma once

#include <optional>

#include "transport/runtime/time.hpp"

namespace cistern {

// How fast the job's uploads have gone lately, counting only the time in which any was under way.
class UploadPace {
 public:
  // In bytes. Without it, the pace of a few lines of log would be taken for the store's bandwidth.
  static constexpr double kCostOfFile = 1 << 20;
  void note_start(Instant now) {
    catch_up(now);
    ++running_;
  }
  void note_bytes(uint64_t bytes, Instant now) {
    catch_up(now);
    bytes_ += static_cast<double>(bytes);
  }
  void note_end(bool succeeded, Instant now) {
    catch_up(now);
    --running_;
    files_ += succeeded ? 1 : 0;
  }

  [[nodiscard]] bool is_running() const { return running_ > 0; }
  // Both are empty until something has been uploaded.
  [[nodiscard]] std::optional<double> bytes_per_second(Instant now) const {
    if (bytes_ + files_ == 0) return std::nullopt;
    return bytes_ / seconds(now);
  }
  [[nodiscard]] std::optional<double> seconds_for(uint64_t bytes, uint64_t files, Instant now) const {
    if (bytes_ + files_ == 0) return std::nullopt;
    return seconds(now) * (static_cast<double>(bytes) + kCostOfFile * static_cast<double>(files)) /
           (bytes_ + kCostOfFile * files_);
  }

 private:
  static constexpr double kMemoryInSeconds = 20;

  [[nodiscard]] double seconds(Instant now) const {
    return std::max(1e-6,
                    seconds_ + (running_ > 0 ? std::chrono::duration<double>(now - noted_).count() : 0));
  }
  void catch_up(Instant now) {
    const double kept = std::min(1.0, kMemoryInSeconds / seconds(now));
    seconds_ = kept * seconds(now);
    bytes_ *= kept;
    files_ *= kept;
    noted_ = now;
  }

  size_t running_ = 0;
  Instant noted_;
  double seconds_ = 0;
  double bytes_ = 0;
  double files_ = 0;
};

}  // namespace cistern
