#include "daemon/cache/fair_shares.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern::daemon {
namespace {

TEST_CASE("a cache keeps what it needs while the others need less") {
  const std::vector<SpaceDemand> demands{{800, 720}, {800, 0}, {800, 0}, {800, 0}};
  const std::vector<uint64_t> shares = fair_shares(demands, 800);
  CHECK(shares == std::vector<uint64_t>{725, 25, 25, 25});
}

TEST_CASE("a cache that grows takes from a larger one until they are even") {
  std::vector<SpaceDemand> demands{{800, 800}, {800, 0}};
  for (int round = 0; round < 4; ++round) demands[1].needed = fair_shares(demands, 800)[1];
  CHECK(fair_shares(demands, 800) == std::vector<uint64_t>{400, 400});
}

TEST_CASE("shares never exceed their sizes or the total, and leave none of it unused") {
  std::mt19937_64 dice(GENERATE(range(0U, 4U)));
  for (int round = 0; round < 250; ++round) {
    std::vector<SpaceDemand> demands(1 + dice() % 8);
    uint64_t sizes = 0;
    for (SpaceDemand& demand : demands) sizes += (demand = {dice() % 1000, dice() % 1000}).size;
    const uint64_t total = dice() % 4000;
    const std::vector<uint64_t> shares = fair_shares(demands, total);
    for (size_t index = 0; index < shares.size(); ++index) REQUIRE(shares[index] <= demands[index].size);
    REQUIRE(std::reduce(shares.begin(), shares.end()) == std::min(total, sizes));
  }
}

}  // namespace
}  // namespace cistern::daemon
