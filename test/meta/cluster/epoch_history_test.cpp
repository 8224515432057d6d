#include "meta/cluster/epoch_history.hpp"

#include <random>

#include <fmt/format.h>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

Member member_at(uint32_t rank, uint64_t start) {
  Member member;
  member.set_rank(rank);
  member.set_address(fmt::format("node{}:{}", rank, start));
  return member;
}

Epoch founded_by(uint32_t members) {
  Epoch epoch = following({});
  for (uint32_t rank = 0; rank < members; ++rank) admit(epoch, member_at(rank, 0), 0);
  return epoch;
}

Epoch updated(Epoch epoch, const EpochUpdate& update) {
  if (update.has_whole()) return update.whole();
  for (const EpochDifference& difference : update.differences()) epoch = with_difference(epoch, difference);
  return epoch;
}

TEST_CASE("an update takes a node from any earlier epoch to the present one") {
  std::mt19937 random(GENERATE(range(0U, 4U)));
  std::vector epochs{founded_by(8)};
  EpochHistory history;
  while (epochs.size() < 100) {
    Epoch next = following(epochs.back());
    for (auto changes = random() % 4; changes > 0; --changes) {
      const auto rank = static_cast<uint32_t>(2 + random() % 6);
      if (find_member(next, Rank{rank}) != nullptr) exclude(next, Rank{rank}, random() % 2 == 0);
      if (random() % 2 == 0) admit(next, member_at(rank, epochs.size()), 0);
    }
    history.note(epochs.back(), next);
    epochs.push_back(next);
    const Epoch& known = epochs[random() % epochs.size()];
    REQUIRE(updated(known, history.update(known.number(), next)).SerializeAsString() ==
            next.SerializeAsString());
  }
}

TEST_CASE("the news that one of a thousand members has gone is short") {
  const Epoch before = founded_by(1000);
  Epoch after = following(before);
  exclude(after, Rank{500}, true);
  EpochHistory history;
  history.note(before, after);
  CHECK(history.update(before.number(), after).ByteSizeLong() < 200);
}

}  // namespace
}  // namespace cistern::meta
