#include "fs/cache/policy/fetch_budget.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

int chunks_fetched(FetchBudget& budget, uint64_t asked_of_each) {
  int fetched = 0;
  for (int miss = 0; miss < 1000; ++miss) {
    fetched += budget.spend(kChunkSize) ? 1 : 0;
    budget.note_asked(asked_of_each);
  }
  return fetched;
}

TEST_CASE("scattered reads soon get only what they ask, and a stream after them gets whole chunks at once") {
  FetchBudget budget;
  CHECK(chunks_fetched(budget, 4096) < 15);
  CHECK(chunks_fetched(budget, kChunkSize) >= 999);
  CHECK(chunks_fetched(budget, 4096) < 75);
}

}  // namespace
}  // namespace cistern::fs
