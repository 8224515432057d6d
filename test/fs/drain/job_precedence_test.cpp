#include "fs/drain/pacing/job_precedence.hpp"

#include "test/catch.hpp"

namespace cistern::fs {

TEST_CASE("a few files hold uploads back only for a moment, and so do files that come slowly") {
  JobPrecedence precedence;
  Instant now(1h);
  CHECK_FALSE(precedence.holds(now));
  const Duration spacing = GENERATE(0ms, 5ms);
  for (int record = 0; record < (spacing == 0ms ? 4 : 200); ++record) precedence.note_record(now += spacing);
  CHECK(precedence.holds(now + 5ms));
  CHECK_FALSE(precedence.holds(now + 15ms));
}

TEST_CASE("many quick files hold uploads back through a hiccup, but not a pause, and for 10 s at most") {
  JobPrecedence precedence;
  Instant now(1h);
  const auto make_for = [&](Duration time) {
    for (const Instant end = now + time; now < end;) precedence.note_record(now += 200us);
  };
  make_for(1s);
  CHECK(precedence.holds(now += 50ms));
  CHECK_FALSE(precedence.holds(now + 50ms));
  make_for(9s);
  CHECK_FALSE(precedence.holds(now));
  precedence.note_record(now += 1s);
  CHECK(precedence.holds(now));
}

}  // namespace cistern::fs
