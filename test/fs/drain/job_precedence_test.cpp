#include "fs/drain/pacing/job_precedence.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

struct MakingJob {
  void make_for(Duration time, Duration spacing, uint64_t file_size) {
    Record record;
    record.set_kind(Record::WRITE);
    record.set_background(writes_logs);
    StoredExtent& extent = *record.mutable_patch()->add_extents();
    extent.set_blob(1);
    extent.set_length(file_size);
    for (const Instant end = now + time; now < end;) precedence.note(record, now += spacing);
  }

  JobPrecedence precedence;
  Instant now{1h};
  bool writes_logs = false;
};

constexpr uint64_t kSmallFile = 16 << 10U;
constexpr uint64_t kLargeFile = 1 << 20U;

}  // namespace

TEST_CASE_METHOD(MakingJob,
                 "a few files hold uploads back only for a moment, and so do files that come slowly") {
  CHECK_FALSE(precedence.holds(now));
  const auto [time, spacing] = GENERATE(table<Duration, Duration>({{4us, 1us}, {1s, 5ms}}));
  make_for(time, spacing, kSmallFile);
  CHECK(precedence.holds(now + 5ms));
  CHECK_FALSE(precedence.holds(now + 15ms));
}

TEST_CASE_METHOD(MakingJob, "many quick files hold uploads back through a hiccup, but not a pause") {
  make_for(1s, 200us, GENERATE(kSmallFile, kLargeFile));
  CHECK(precedence.holds(now + 50ms));
  CHECK_FALSE(precedence.holds(now + 100ms));
}

TEST_CASE_METHOD(MakingJob, "logs hold no uploads back") {
  writes_logs = true;
  make_for(1s, 200us, kSmallFile);
  CHECK_FALSE(precedence.holds(now));
}

TEST_CASE_METHOD(MakingJob, "large files hold uploads back for 10 s at most, until the job has paused") {
  make_for(10'001ms, 200us, kLargeFile);
  CHECK_FALSE(precedence.holds(now));
  make_for(1min, 200us, kSmallFile);
  CHECK_FALSE(precedence.holds(now));
  make_for(1s, 1s, kLargeFile);
  CHECK(precedence.holds(now));
}

TEST_CASE_METHOD(MakingJob, "small files hold uploads back for as long as a thousand come each second") {
  make_for(1min, 900us, kSmallFile);
  CHECK(precedence.holds(now));
  make_for(21s, 2ms, kSmallFile);
  CHECK_FALSE(precedence.holds(now));
}

}  // namespace cistern::fs
