#include "meta/cluster/placement.hpp"

#include <map>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

Member daemon_of(uint32_t rank, uint64_t cache, uint64_t start = 1) {
  Member member;
  member.set_rank(rank);
  member.set_cache(cache);
  member.set_start(start);
  return member;
}

Epoch epoch_of(uint32_t nodes) {
  Epoch epoch = following({});
  for (uint32_t rank = 0; rank < nodes; ++rank) admit(epoch, daemon_of(rank, 100 + rank), 0);
  return epoch;
}

Epoch without(const Epoch& epoch, Rank rank, bool lost = false) {
  Epoch next = following(epoch);
  exclude(next, rank, lost);
  return next;
}

TEST_CASE("keys spread evenly, and only a leaver's move") {
  const Epoch before = epoch_of(5);
  const Epoch after = without(before, Rank{2});
  std::map<Rank, int> shares;
  int strays = 0;
  for (uint64_t key = 0; key < 5000; ++key) {
    ++shares[home_of(before, key)];
    strays += (home_of(before, key) == Rank{2}) == (home_of(after, key) == home_of(before, key)) ? 1 : 0;
  }
  CHECK(strays == 0);
  CHECK(shares.size() == 5);
  for (const auto& [rank, share] : shares) CHECK(std::abs(share - 1000) < 150);
}

TEST_CASE("each member can tell by itself whether it is a chunk's home") {
  Epoch epoch = without(epoch_of(6), Rank{2});
  epoch.mutable_members(0)->set_placement_id(77);
  int disagreements = 0;
  for (uint32_t rank = 0; rank < 6; ++rank) {
    const ChunkPlacement placement(epoch, Rank{rank});
    for (uint64_t key = 0; key < 500; ++key)
      disagreements += placement.is_home(key) == (chunk_home_of(epoch, key) == Rank{rank}) ? 0 : 1;
  }
  CHECK(disagreements == 0);
}

TEST_CASE("a daemon that was lost may return, unless another has had its rank meanwhile") {
  const Member former_member = daemon_of(2, 102);
  Epoch epoch = without(epoch_of(3), Rank{2}, true);
  CHECK(may_return(epoch, former_member));
  CHECK_FALSE(may_return(without(epoch_of(3), Rank{2}), former_member));

  SECTION("its records are still its own") {
    admit(epoch, former_member, 50);
    CHECK(find_member(epoch, Rank{2})->since() == 0);
    CHECK(epoch.lost().empty());
  }
  SECTION("a replacement bars it, even after leaving") {
    admit(epoch, daemon_of(2, 999), 50);
    CHECK(find_member(epoch, Rank{2})->since() == 50);
    CHECK_FALSE(may_return(without(epoch, Rank{2}), former_member));
    CHECK(mentions(epoch, former_member.cache()));
  }
}

}  // namespace
}  // namespace cistern::meta
