#include "meta/cluster/placement.hpp"

#include <map>

#include "test/catch.hpp"

namespace cistern {
namespace {

Epoch epoch_of(uint32_t nodes) {
  Epoch epoch;
  for (uint32_t rank = 0; rank < nodes; ++rank) epoch.add_members()->set_rank(rank);
  return without(epoch, {});
}

TEST_CASE("keys spread evenly, and only a leaver's move") {
  const Epoch before = epoch_of(5);
  const Epoch after = without(before, {Rank{2}});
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

TEST_CASE("the follower succeeds the sequencer, and nobody else's leaving moves a role") {
  const Epoch first = epoch_of(4);
  const auto roles = [](const Epoch& epoch) { return std::pair(epoch.sequencer(), epoch.follower()); };
  CHECK(roles(first) == std::pair(0U, 1U));
  CHECK(roles(without(first, {Rank{0}})) == std::pair(1U, 2U));
  CHECK(roles(without(first, {Rank{2}})) == std::pair(0U, 1U));
  CHECK(roles(without(first, {Rank{0}, Rank{1}})) == std::pair(2U, 3U));
  CHECK_FALSE(without(first, {Rank{0}, Rank{1}, Rank{3}}).has_follower());
}

}  // namespace
}  // namespace cistern
