#include "fs/drain/pacing/file_rush.hpp"

#include "test/catch.hpp"

namespace cistern::fs {

TEST_CASE("a few files hold uploads back only for a moment, and so do files that come slowly") {
  FileRush rush;
  Instant now(1h);
  CHECK_FALSE(rush.is_on(now));
  const Duration spacing = GENERATE(0ms, 5ms);
  for (int record = 0; record < (spacing == 0ms ? 4 : 200); ++record) rush.note_record(now += spacing);
  CHECK(rush.is_on(now + 5ms));
  CHECK_FALSE(rush.is_on(now + 15ms));
}

TEST_CASE("a rush of files outlasts a hiccup, but not a pause, and holds uploads back for 10 s at most") {
  FileRush rush;
  Instant now(1h);
  const auto make_for = [&](Duration time) {
    for (const Instant end = now + time; now < end;) rush.note_record(now += 200us);
  };
  make_for(1s);
  CHECK(rush.is_on(now += 50ms));
  CHECK_FALSE(rush.is_on(now + 50ms));
  make_for(9s);
  CHECK_FALSE(rush.is_on(now));
  rush.note_record(now += 1s);
  CHECK(rush.is_on(now));
}

}  // namespace cistern::fs
