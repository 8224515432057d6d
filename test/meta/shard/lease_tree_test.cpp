#include "meta/shard/lease_tree.hpp"

#include <vector>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

TEST_CASE("every member reaches the home, and none is asked by more than the fan-out") {
  const size_t members = GENERATE(1U, 2U, 9U, 10U, 73U, 1024U);
  const LeaseTree tree{.members = members, .fan_out = GENERATE(1U, 2U, 8U), .home = members * 2 / 3};
  CAPTURE(members, tree.fan_out);
  std::vector<size_t> askers(members);
  std::vector<size_t> below(members);
  for (size_t place = 0; place < members; ++place) {
    if (place == tree.home) continue;
    ++askers.at(tree.relay_of(place).value_or(tree.home));
    for (size_t reached = place; reached != tree.home;) {
      reached = tree.relay_of(reached).value_or(tree.home);
      if (++below.at(reached) >= members) FAIL("the relays form a cycle");
    }
  }
  CHECK(std::ranges::max(askers) <= tree.fan_out);
  for (size_t place = 0; place < members; ++place) CHECK(tree.dependants_of(place) == below[place]);
}

}  // namespace
}  // namespace cistern::meta
