#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <vector>

#include "fs/layer.hpp"
#include "meta/cluster/placement.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// At a home: arranges the nodes that want one chunk at the same time in a tree, so that each sends it twice.
class FanoutTree {
 public:
  // The node that `asker` should get it from, if not the home.
  std::optional<Rank> refer(uint64_t chunk, Rank asker, Instant now) {
    if (now - swept_ > kTogether) {
      std::erase_if(crowds_, [&](const auto& item) { return now - item.second.last > kTogether; });
      swept_ = now;
    }
    Crowd& crowd = crowds_[chunk];
    if (now - crowd.last > kTogether) crowd.askers.clear();
    // One that asks again has not kept it, and nor may the others have.
    if (std::ranges::count(crowd.askers, asker) > 0) crowd.askers.clear();
    crowd.last = now;
    const size_t place = crowd.askers.size();
    crowd.askers.push_back(asker);
    return place < kBranches ? std::nullopt : std::optional(crowd.askers[place / kBranches - 1]);
  }

 private:
  static constexpr size_t kBranches = 2;
  static constexpr Duration kTogether = 500ms;

  struct Crowd {
    std::vector<Rank> askers;
    Instant last;
  };

  std::unordered_map<uint64_t, Crowd> crowds_;
  Instant swept_;
};

}  // namespace cistern::fs
