#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// What one of the caches that share a budget may take at most, and what it has that it could not get again
// from a neighbour or a peer.
struct SpaceDemand {
  uint64_t size = 0;
  uint64_t needed = 0;
};

// Raises `shares` evenly towards `limits`, until they add up to `total`.
inline void fill_evenly(std::vector<uint64_t>& shares, const std::vector<uint64_t>& limits, uint64_t total) {
  std::vector<size_t> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return limits[index] - shares[index]; });
  uint64_t left = total - std::reduce(shares.begin(), shares.end());
  for (size_t takers = order.size(); const size_t index : order) {
    const uint64_t more = std::min(limits[index] - shares[index], left / takers--);
    shares[index] += more;
    left -= more;
  }
}

// Each gets what it needs and room to grow, unless that takes from one that has less. The rest is spread
// evenly.
inline std::vector<uint64_t> fair_shares(std::span<const SpaceDemand> demands, uint64_t total) {
  std::vector<uint64_t> wanted;
  std::vector<uint64_t> sizes;
  for (const SpaceDemand& demand : demands) {
    const uint64_t even = total / demands.size();
    wanted.push_back(std::min(demand.size, demand.needed + std::clamp(demand.needed, even / 8, even / 2)));
    sizes.push_back(demand.size);
  }
  std::vector<uint64_t> shares(demands.size());
  fill_evenly(shares, wanted, total);
  fill_evenly(shares, sizes, total);
  return shares;
}

}  // namespace cistern::daemon
