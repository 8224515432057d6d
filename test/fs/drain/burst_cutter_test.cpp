#include "fs/drain/plan/burst_cutter.hpp"

#include "fs/vfs/inode/write_session.hpp"
#include "test/catch.hpp"
#include "test/meta/test_journal.hpp"

namespace cistern::fs {
namespace {

// A journal whose records are noted at a clock that the test moves.
struct TimedJournal : TestJournal {
  Seq pass(Duration time) {
    for (const Record& record : journal().pending().all()) {
      if (record.seq() > noted) bursts.note(record, now);
    }
    noted = journal().last_seq();
    return bursts.cut(now += time);
  }

  void save(int step) {
    REQUIRE(make(std::to_string(step), S_IFDIR));
    REQUIRE(write(fmt::format("{}/shard", step), 1000));
  }

  void rotate(int step) {
    REQUIRE(remove(fmt::format("{}/shard", step)));
    REQUIRE(remove(std::to_string(step), true));
  }

  BurstCutter bursts;
  Instant now;
  Seq noted = 0;
};

TEST_CASE("in a hurry a checkpoint is cut after a short pause, even if the job keeps writing elsewhere") {
  TimedJournal job;
  job.bursts.set_hurried(true);
  job.save(1);
  const Seq saved = job.journal().last_seq();
  CHECK(job.pass(1s) == 0);
  Seq cut = 0;
  for (int second = 0; second < 10; ++second) {
    job.bursts.note_writing(kRoot, job.now);
    cut = job.pass(1s);
  }
  CHECK(cut == saved);
}

TEST_CASE("a burst ends after a short pause, unless files are still being written") {
  TimedJournal job;
  REQUIRE(job.write("shard0", 1));
  CHECK(job.pass(1s) == 0);
  job.bursts.note_writing(kRoot, job.now);
  CHECK(job.pass(1500ms) == 0);
  CHECK(job.pass(1s) == job.noted);
}

TEST_CASE("a new directory waits for a long pause, or for the rotation") {
  TimedJournal job;
  job.save(1);
  CHECK(job.pass(29s) == 0);
  const Seq first = job.pass(2s);
  CHECK(first == job.noted);

  job.save(2);
  REQUIRE(job.write("scratch", 1000));
  REQUIRE(job.remove("scratch"));
  CHECK(job.pass(10s) == first);
  job.rotate(1);
  CHECK(job.pass(2s) == job.journal().last_seq());
}

TEST_CASE("checkpoints with no pause between them are cut apart, never through") {
  TimedJournal job;
  std::set<Seq> inside;
  Seq cut = 0;
  for (int step = 1; step <= 20; ++step) {
    const Seq before = job.journal().last_seq();
    job.save(step);
    inside.insert({before + 1, before + 2});
    CHECK_FALSE(inside.contains(job.pass(200ms)));
    if (step > 1) job.rotate(step - 1);
    cut = job.pass(200ms);
    CHECK_FALSE(inside.contains(cut));
  }
  CHECK(cut > job.noted / 2);
}

TEST_CASE("no cut leaves an emptied checkpoint directory behind") {
  TimedJournal job;
  for (int step = 1; step <= 4; ++step) {
    job.save(step);
    if (step > 1) job.rotate(step - 1);
  }
  job.save(5);
  REQUIRE(job.remove("4/shard"));
  const Seq emptied = job.journal().last_seq();
  job.pass(100ms);
  REQUIRE(job.remove("4", true));
  for (int tick = 0; tick < 50; ++tick) CHECK(job.pass(50ms) != emptied);
}

TEST_CASE("no cut falls into a rotation, however many more follow within a pause") {
  TimedJournal job;
  std::set<Seq> emptied;
  job.save(0);
  for (int step = 1; step <= 20; ++step) {
    job.save(step);
    emptied.insert(job.remove(fmt::format("{}/shard", step - 1))->seq());
    CHECK_FALSE(emptied.contains(job.pass(100ms)));
    REQUIRE(job.remove(std::to_string(step - 1), true));
    for (int tick = 0; tick < 3; ++tick) CHECK_FALSE(emptied.contains(job.pass(100ms)));
  }
  CHECK(job.pass(0s) > 0);
}

TEST_CASE("a job that never pauses still drains, and sooner if it only repeats itself") {
  const bool repeats = GENERATE(false, true);
  TimedJournal job;
  int seconds = 0;
  do {
    REQUIRE(job.write(repeats ? "progress" : std::to_string(seconds), 1));
  } while (job.pass(1s) == 0 && ++seconds < 100);
  CHECK(seconds <= (repeats ? 10 : 30));
}

TEST_CASE("a file that grows slowly becomes a log, and one that grows fast or stalls does not") {
  const auto after_a_minute = [](auto bytes_in_tick) {
    WriteSession session({}, true, false);
    Instant now;
    for (int tick = 0; tick < 120; ++tick, now += WriteSession::kTick) {
      if (bytes_in_tick(tick) > 0) session.note_write(std::string(bytes_in_tick(tick), 'x'), true);
      session.tick(now);
    }
    return session.log_is_due(now);
  };
  CHECK(after_a_minute([](int) { return 100; }));
  CHECK_FALSE(after_a_minute([](int) { return 50 << 20; }));
  CHECK_FALSE(after_a_minute([](int tick) { return tick == 0 ? 4096 : 0; }));
}

}  // namespace
}  // namespace cistern::fs
