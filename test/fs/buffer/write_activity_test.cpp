#include "fs/buffer/write_activity.hpp"

#include "test/catch.hpp"

namespace cistern::fs {

TEST_CASE("writes come before copies until they pause, and never for long") {
  WriteActivity activity;
  Instant now(1h);
  CHECK_FALSE(activity.has_precedence(now, now));
  activity.note_write(now);
  CHECK(activity.has_precedence(now + 1ms, now));
  now += 20ms;
  CHECK_FALSE(activity.has_precedence(now, now));
  for (int write = 0; write < 1100; ++write) activity.note_write(now += 1ms);
  CHECK_FALSE(activity.has_precedence(now, now));
  activity.note_write(now += 20ms);
  CHECK(activity.has_precedence(now, now));
}

TEST_CASE("writes that pause now and then don't keep old bytes from being copied") {
  WriteActivity activity;
  const Instant written(1h);
  Instant now = written;
  for (int write = 0; write < 60; ++write) activity.note_write(now += 20ms);
  CHECK(activity.has_precedence(now, now));
  CHECK_FALSE(activity.has_precedence(now, written));
}

}  // namespace cistern::fs
