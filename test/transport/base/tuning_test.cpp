#include "transport/base/tuning.hpp"

#include "test/catch.hpp"

namespace cistern {
namespace {

TEST_CASE("workers follow the cores, as far as the link can use them") {
  CHECK(Tuning::workers_for(2, 200'000) == 1);
  CHECK(Tuning::workers_for(64, 200'000) == 8);
  CHECK(Tuning::workers_for(64, 50'000) == 2);
  CHECK(Tuning::workers_for(64, 10'000) == 1);
  CHECK(Tuning::workers_for(32, 0) == 4);
  CHECK(Tuning::workers_for(512, 800'000) == Tuning::kMaxWorkers);
}

}  // namespace
}  // namespace cistern
