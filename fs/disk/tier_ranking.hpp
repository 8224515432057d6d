#pragma once

#include <algorithm>
#include <vector>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Gives each device a level by the time that a read takes there, 0 for the fastest. One that takes less than
// twice as long as a level's best counts as its equal, since a brief measurement can't tell those apart.
inline std::vector<unsigned> rank_tiers(const std::vector<Duration>& read_times) {
  std::vector<Duration> bests = read_times;
  std::ranges::sort(bests);
  size_t count = 0;
  for (const Duration time : bests) {
    if (count == 0 || time > 2 * bests[count - 1]) bests[count++] = time;
  }
  bests.resize(count);
  std::vector<unsigned> levels;
  levels.reserve(read_times.size());
  for (const Duration time : read_times)
    levels.push_back(std::ranges::upper_bound(bests, time) - bests.begin() - 1);
  return levels;
}

}  // namespace cistern::fs
