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

TEST_CASE("spinning goes on after a time slice that two threads lose now and then") {
  Spinner spinner;
  for (Instant now(1h); now < Instant(1h + 1s); now += 20ms) {
    spinner.note_yield(now, now + 3ms);
    spinner.note_yield(now + 100us, now + 3ms);
    REQUIRE(spinner.pays_at(now + 3ms));
  }
}

TEST_CASE("spinning rests for as long as time slices keep being lost, and not for long even after a stop") {
  Spinner spinner;
  const Instant start(1h);
  spinner.note_yield(start, start + 3ms);
  spinner.note_yield(start + 4ms, start + 7ms);
  CHECK(!spinner.pays_at(start + 100ms));
  CHECK(spinner.pays_at(start + 160ms));
  spinner.note_yield(start + 160ms, start + 163ms);
  CHECK(!spinner.pays_at(start + 300ms));
  spinner.note_yield(start + 1s, start + 60s);
  CHECK(!spinner.pays_at(start + 60s));
  CHECK(spinner.pays_at(start + 61s));
}

}  // namespace
}  // namespace cistern
