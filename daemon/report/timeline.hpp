#pragma once

#include <array>
#include <vector>

#include "daemon/status/node_status.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// A node's counts of bytes read, over a job of any length: when it is full, it keeps every other sample.
class Timeline {
 public:
  static constexpr size_t kMaxSamples = 256;

  struct Sample {
    // Seconds since 1970.
    double at = 0;
    std::array<uint64_t, kSources.size()> bytes{};
  };

  void add(const Sample& sample) {
    if (samples_.size() == kMaxSamples) {
      for (size_t kept = 0; kept < kMaxSamples / 2; ++kept) samples_[kept] = samples_[2 * kept];
      samples_.resize(kMaxSamples / 2);
      interval_ *= 2;
    }
    samples_.push_back(sample);
  }

  // Until the next sample is due.
  [[nodiscard]] Duration interval() const { return interval_; }
  [[nodiscard]] const std::vector<Sample>& samples() const { return samples_; }

 private:
  std::vector<Sample> samples_;
  Duration interval_ = 250ms;
};

}  // namespace cistern::daemon
