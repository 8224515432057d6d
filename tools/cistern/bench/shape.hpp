#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "tools/cistern/layer.hpp"

namespace cistern::cli::bench {

// How one accelerator reads a dataset.
struct Shape {
  std::string_view name;
  uint64_t sample_bytes;
  uint64_t samples_per_file;
  uint64_t batch;
  double batch_seconds;
  uint64_t readers;

  [[nodiscard]] uint64_t file_bytes() const { return sample_bytes * samples_per_file; }
  [[nodiscard]] double needed_bytes_per_second() const {
    return static_cast<double>(sample_bytes * batch) / batch_seconds;
  }

  // Shrinks samples and steps alike, which keeps the bandwidth, until `bytes` make an epoch of enough steps.
  [[nodiscard]] Shape fitted_to(uint64_t bytes) const {
    constexpr uint64_t kMinSteps = 50;
    Shape fitted = *this;
    fitted.sample_bytes = std::clamp<uint64_t>(bytes / (kMinSteps * batch), 1, sample_bytes);
    fitted.batch_seconds *= static_cast<double>(fitted.sample_bytes) / static_cast<double>(sample_bytes);
    return fitted;
  }
};

// Those of MLPerf Storage, for an H100.
constexpr std::array kShapes{Shape{"unet3d", 146'600'628, 1, 7, 0.323, 4},
                             Shape{"resnet50", 114'660, 1251, 400, 0.224, 8},
                             Shape{"cosmoflow", 2'828'486, 1, 1, 0.0035, 4}};

}  // namespace cistern::cli::bench
