#include "fs/prefetch/list/cached_first.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

TEST_CASE("files come by segment, then from peers, then uncached, and else in the list's order") {
  const std::vector<uint64_t> groups{kUncached, 9, kOnAPeer, 5, 9, kUncached, 5, kOnAPeer};
  CHECK(cached_first(groups) == std::vector<uint32_t>{1, 4, 3, 6, 2, 7, 0, 5});
  CHECK(cached_first({}).empty());
}

}  // namespace
}  // namespace cistern::fs
