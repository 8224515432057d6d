#include "transport/base/spinner.hpp"

#include "test/catch.hpp"

namespace cistern {
namespace {

TEST_CASE("spinning goes on while others give the core back at once") {
  Spinner spinner;
  const Instant start(1h);
  spinner.note_yield(start, start + 100us);
  CHECK(spinner.pays_at(start + 100us));
}

TEST_CASE("spinning rests after a lost time slice, and not for long even after a stop") {
  Spinner spinner;
  const Instant start(1h);
  spinner.note_yield(start, start + 3ms);
  CHECK(!spinner.pays_at(start + 100ms));
  CHECK(spinner.pays_at(start + 200ms));
  spinner.note_yield(start + 1s, start + 60s);
  CHECK(!spinner.pays_at(start + 60s));
  CHECK(spinner.pays_at(start + 61s));
}

}  // namespace
}  // namespace cistern
