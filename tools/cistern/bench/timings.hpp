#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tools/cistern/layer.hpp"

namespace cistern::cli::bench {

// In seconds.
struct Timings {
  size_t count = 0;
  double mean = 0;
  // The standard deviation.
  double spread = 0;
  double p99 = 0;
};

inline Timings summarise(std::vector<double> seconds) {
  if (seconds.empty()) return {};
  std::ranges::sort(seconds);
  const auto count = static_cast<double>(seconds.size());
  const double mean = std::reduce(seconds.begin(), seconds.end()) / count;
  double squares = 0;
  for (const double one : seconds) squares += (one - mean) * (one - mean);
  return {seconds.size(), mean, std::sqrt(squares / std::max(count - 1, 1.0)),
          seconds[(99 * seconds.size() + 99) / 100 - 1]};
}

}  // namespace cistern::cli::bench
