#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "meta/cluster/cluster.pb.h"
#include "meta/layer.hpp"

namespace cistern::meta {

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
// The same by the members' caches instead of their ranks.
Rank chunk_home_of(const Epoch& epoch, uint64_t key);

// What one member needs of an epoch to tell whether it is a chunk's home.
class ChunkPlacement {
 public:
  ChunkPlacement(const Epoch& epoch, Rank self);

  [[nodiscard]] bool is_home(uint64_t key) const;

 private:
  // Empty if it is no member.
  std::optional<uint64_t> own_id_;
  std::vector<uint64_t> ids_;
};

const Member* find_member(const Epoch& epoch, Rank rank);

inline bool same_process(const Member& one, const Member& other) {
  return one.rank() == other.rank() && one.cache() == other.cache() && one.start() == other.start();
}

inline bool holds_journal(const Epoch& epoch, uint32_t rank) {
  return rank == epoch.sequencer() || (epoch.has_follower() && rank == epoch.follower());
}

// Whether the cache is a member's, or a lost one's.
bool mentions(const Epoch& epoch, uint64_t cache);

// The same members and roles under the next number.
Epoch following(Epoch epoch);

// These change an epoch that has yet to be claimed. One that is `lost` may come back.
void exclude(Epoch& next, Rank rank, bool lost);
// It takes the place of any other with its rank. `last_seq` is the journal's.
void admit(Epoch& next, Member member, uint64_t last_seq);
void appoint_sequencer(Epoch& next, Rank rank);
// The greater it is, the less likely the two are to fail together.
int separation(const Member& one, const Member& other);

// Whether a daemon that has been a member may be one again.
bool may_return(const Epoch& epoch, const Member& former_member);

}  // namespace cistern::meta
