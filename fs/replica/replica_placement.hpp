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

  // Of the members that `may_take` it: one on a host that none of `holders` is on, if there is any; and of
  // those the one that holds the fewest bytes, and then the fewest versions.
  [[nodiscard]] std::optional<Rank> choose(const Epoch& epoch, const std::set<Rank>& holders,
                                           const std::function<bool(Rank)>& may_take) const {
    if (epoch.number() != epoch_ || std::cmp_not_equal(epoch.members_size(), hosts_.size())) index(epoch);
    std::set<std::string_view> hosts;
    for (const Rank rank : holders) {
      if (hosts_.contains(rank)) hosts.insert(hosts_.at(rank));
    }
    std::optional<Rank> on_same_host;
    for (const auto& [load, rank] : by_load_) {
      if (holders.contains(rank) || !may_take(rank)) continue;
      if (!hosts.contains(hosts_.at(rank))) return rank;
      if (!on_same_host) on_same_host = rank;
    }
    return on_same_host;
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
    hosts_.clear();
    by_load_.clear();
    for (const Member& member : epoch.members()) {
      const Rank rank{member.rank()};
      hosts_[rank] = member.host();
      by_load_.emplace(loads_.contains(rank) ? loads_.at(rank) : Load(), rank);
    }
  }

  std::map<Rank, Load> loads_;
  // The members of the last epoch that it was asked about.
  mutable uint64_t epoch_ = 0;
  mutable std::map<Rank, std::string> hosts_;
  mutable std::set<std::pair<Load, Rank>> by_load_;
};

}  // namespace cistern::fs
