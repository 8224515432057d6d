#include "fs/cache/policy/fanout_tree.hpp"

#include <map>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

TEST_CASE(
    "nodes that ask together each serve at most two later ones, and one that asks later goes to the home") {
  FanoutTree spreading;
  const Instant start(1h);
  std::map<std::optional<Rank>, int> served;
  for (uint32_t asker = 0; asker < 1000; ++asker) {
    const auto holder = spreading.refer(7, Rank{asker}, start + asker * 1ms);
    CHECK(holder < Rank{asker});
    CHECK(++served[holder] <= 2);
  }
  CHECK_FALSE(spreading.refer(8, Rank{5}, start + 1s));
  CHECK_FALSE(spreading.refer(7, Rank{1000}, start + 10s));
}

}  // namespace
}  // namespace cistern::fs
