#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fs/layer.hpp"

namespace cistern::fs {

// `groups` has a number for each file: that of the cache's file that holds it, or one of these.
constexpr uint64_t kUncached = 0;
constexpr uint64_t kOnAPeer = 1;

// The files' indices: those on this node by group, then those on other nodes, then the rest. All else keeps
// its order, which is the program's shuffle.
inline std::vector<uint32_t> cached_first(std::span<const uint64_t> groups) {
  std::unordered_map<uint64_t, uint32_t> starts;
  std::vector<uint64_t> by_turn;
  for (const uint64_t group : groups) {
    if (starts[group]++ == 0 && group > kOnAPeer) by_turn.push_back(group);
  }
  by_turn.insert(by_turn.end(), {kOnAPeer, kUncached});
  for (uint32_t start = 0; const uint64_t group : by_turn) start += std::exchange(starts[group], start);
  std::vector<uint32_t> order(groups.size());
  for (uint32_t index = 0; index < groups.size(); ++index) order[starts[groups[index]]++] = index;
  return order;
}

}  // namespace cistern::fs
