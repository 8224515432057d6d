#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "fs/layer.hpp"
#include "meta/cluster/placement.hpp"

namespace cistern::fs {

// Spreads copies of undrained data over the nodes.
class ReplicaPlacement {
 public:
  void add(Rank rank, uint64_t bytes) {
    loads_[rank].first += bytes;
    ++loads_[rank].second;
  }

  void remove(Rank rank, uint64_t bytes) {
    loads_[rank].first -= bytes;
    --loads_[rank].second;
  }

  // Of the members that `may_take` it: one on a host that none of `holders` is on, if there is any; and of
  // those the one that holds the fewest bytes, and then the fewest versions.
  [[nodiscard]] std::optional<Rank> choose(const Epoch& epoch, const std::set<Rank>& holders,
                                           const std::function<bool(Rank)>& may_take) const {
    std::set<std::string_view> hosts;
    for (const Rank rank : holders) {
      if (const Member* const member = find_member(epoch, rank)) hosts.insert(member->host());
    }
    std::optional<std::tuple<bool, Load, Rank>> best;
    for (const Member& member : epoch.members()) {
      const Rank rank{member.rank()};
      if (holders.contains(rank) || !may_take(rank)) continue;
      const std::tuple merit{hosts.contains(member.host()), loads_.contains(rank) ? loads_.at(rank) : Load(),
                             rank};
      if (!best || merit < *best) best = merit;
    }
    return best ? std::optional(std::get<Rank>(*best)) : std::nullopt;
  }

 private:
  using Load = std::pair<uint64_t, uint64_t>;

  std::map<Rank, Load> loads_;
};

}  // namespace cistern::fs
