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
  void add(Rank rank, uint64_t bytes) { change(rank, bytes, 1); }
  void remove(Rank rank, uint64_t bytes) { change(rank, -bytes, -uint64_t{1}); }

  [[nodiscard]] uint64_t bytes_on(Rank rank) const {
    return loads_.contains(rank) ? loads_.at(rank).first : 0;
  }

  // Of the members that `may_take` it: those that are least likely to fail together with any of `holders`;
  // and of those the one that holds the fewest bytes, and then the fewest versions.
  [[nodiscard]] std::optional<Rank> choose(const Epoch& epoch, const std::set<Rank>& holders,
                                           const std::function<bool(Rank)>& may_take) const {
    if (epoch.number() != epoch_ || std::cmp_not_equal(epoch.members_size(), members_.size())) index(epoch);
    std::optional<Rank> best;
    int furthest = -1;
    for (const auto& [load, rank] : by_load_) {
      if (holders.contains(rank) || !may_take(rank)) continue;
      int nearest = widest_;
      for (const Rank holder : holders) {
        if (members_.contains(holder))
          nearest = std::min(nearest, separation(members_.at(rank), members_.at(holder)));
      }
      if (nearest > furthest) best = rank;
      furthest = std::max(furthest, nearest);
      if (furthest == widest_) break;
    }
    return best;
  }

 private:
  using Load = std::pair<uint64_t, uint64_t>;

  void change(Rank rank, uint64_t bytes, uint64_t versions) {
    Load& load = loads_[rank];
    const bool is_member = by_load_.erase({load, rank}) > 0;
    load = {load.first + bytes, load.second + versions};
    if (is_member) by_load_.emplace(load, rank);
  }

  void index(const Epoch& epoch) const {
    epoch_ = epoch.number();
    members_.clear();
    widest_ = 0;
    by_load_.clear();
    for (const Member& member : epoch.members()) {
      const Rank rank{member.rank()};
      members_[rank] = member;
      widest_ = std::max(widest_, separation(member, epoch.members(0)));
      by_load_.emplace(loads_.contains(rank) ? loads_.at(rank) : Load(), rank);
    }
  }

  std::map<Rank, Load> loads_;
  // The members of the last epoch that it was asked about.
  mutable uint64_t epoch_ = 0;
  mutable std::map<Rank, Member> members_;
  // Of any two.
  mutable int widest_ = 0;
  mutable std::set<std::pair<Load, Rank>> by_load_;
};

}  // namespace cistern::fs
