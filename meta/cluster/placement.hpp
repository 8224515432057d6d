#pragma once

#include <cstdint>
#include <initializer_list>
#include <set>
#include <string_view>

#include "meta/cluster/cluster.pb.h"

namespace cistern {

enum class Rank : uint32_t {};

template <class Id>
constexpr auto raw(Id id) {
  return std::to_underlying(id);
}

constexpr uint32_t kEpochFormat = 1;

// The same on every node, and in every version.
uint64_t stable_hash(std::initializer_list<uint64_t> numbers, std::string_view text = {});

// Rendezvous hashing: a change of members moves only the keys of the node concerned.
Rank home_of(const Epoch& epoch, uint64_t key);

const Member* find_member(const Epoch& epoch, Rank rank);

// The next epoch. Roles move only where their holder leaves, and the follower succeeds the sequencer.
Epoch without(const Epoch& epoch, const std::set<Rank>& leavers);

}  // namespace cistern
