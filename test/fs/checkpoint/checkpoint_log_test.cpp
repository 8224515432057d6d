#include "fs/checkpoint/checkpoint_log.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

struct Saver {
  static Instant at(double seconds) { return Instant(1h + to_duration(seconds)); }

  Seq write(double began, double ended, uint64_t bytes) {
    ++last;
    log.note_version({last, FileId{last}, Rank{0}, at(began), at(ended), bytes});
    return last;
  }

  CheckpointLog log;
  Seq last = 0;
};

constexpr uint64_t kShardBytes = 100'000'000;

}  // namespace

TEST_CASE("shards that overlap in time are one checkpoint, which drains from its last close") {
  Saver saver;
  const Seq quick = saver.write(1, 2, kShardBytes);
  saver.log.note_upload(quick, kShardBytes, Saver::at(5));
  const Seq slow = saver.write(0, 30, kShardBytes);
  REQUIRE(saver.log.count() == 1);
  CHECK(saver.log.latest(1)[0].stall() == 30s);
  CHECK(saver.log.latest(1)[0].files == 2);
  CHECK(!saver.log.latest(1)[0].drain_time());
  saver.log.note_upload(slow, kShardBytes, Saver::at(42));
  CHECK(saver.log.latest(1)[0].drain_time() == 12s);
}

TEST_CASE("a small file that is written every second neither joins checkpoints nor lengthens them") {
  Saver saver;
  for (int second = 0; second < 100; ++second) {
    saver.write(second, second, 5000);
    if (second % 20 == 10) saver.write(second + 0.5, second + 0.75, kShardBytes);
  }
  REQUIRE(saver.log.latest(9).size() == 5);
  for (const Checkpoint& checkpoint : saver.log.latest(9)) {
    CHECK(checkpoint.stall() == 250ms);
    CHECK(checkpoint.bytes == kShardBytes);
  }
}

TEST_CASE("small writes that go on until a checkpoint begins do not lengthen it") {
  Saver saver;
  for (int eighth = 0; eighth <= 12; ++eighth) saver.write(eighth / 8.0, eighth / 8.0, 1000);
  saver.write(1.5, 1.75, kShardBytes);
  CHECK(saver.log.latest(1)[0].stall() == 250ms);
}

TEST_CASE("a checkpoint is late if the next begins before its upload ends") {
  Saver saver;
  const Seq first = saver.write(0, 1, kShardBytes);
  saver.log.note_upload(first, kShardBytes, Saver::at(9));
  const Seq second = saver.write(10, 11, kShardBytes);
  saver.write(20, 21, kShardBytes);
  CHECK(saver.log.latest(9)[1].is_late());
  saver.log.note_upload(second, kShardBytes, Saver::at(22));
  CHECK(!saver.log.latest(9)[0].is_late());
  CHECK(saver.log.latest(9)[1].is_late());
  CHECK(!saver.log.latest(9)[2].is_late());
}

TEST_CASE("checkpoints a second apart are told apart once their rhythm is known") {
  Saver saver;
  for (int second = 0; second < 5; ++second) saver.write(second, second + 0.1, kShardBytes);
  CHECK(saver.log.count() == 1);
  saver.log.go_by({.period = 1s, .bytes = kShardBytes});
  CHECK(saver.log.count() == 5);
}

TEST_CASE("no more is expected of the next checkpoint than one burst of the period has had") {
  const Duration period = GENERATE(as<Duration>(), 120ms, 1s, 1min);
  Saver saver;
  for (int step = 0; step < 12; ++step) {
    const double began = in_seconds(step * period);
    saver.write(began, began + 0.01, step == 11 ? 3 * kShardBytes : kShardBytes);
  }
  saver.log.go_by({.period = period, .bytes = kShardBytes});
  const auto size = saver.log.expected_size();
  CHECK(size.bytes == kShardBytes);
  CHECK(size.bytes_by_rank.at(Rank{0}) <= kShardBytes);
  CHECK(size.bytes_by_rank.at(Rank{0}) >= kShardBytes - 1);
}

TEST_CASE("more is expected once three checkpoints have been larger") {
  Saver saver;
  saver.log.go_by({.period = 60s, .bytes = kShardBytes});
  for (int step = 0; step < 9; ++step)
    saver.write(60 * step, 60 * step + 1, (step < 6 ? 1 : 4) * kShardBytes);
  CHECK(saver.log.expected_size().bytes == 4 * kShardBytes);
}

TEST_CASE("a file that follows a checkpoint, or a small one between two, makes none late") {
  Saver saver;
  saver.log.go_by({.period = 30min, .bytes = kShardBytes});
  saver.write(0, 1, kShardBytes);
  saver.write(10, 11, kShardBytes);
  saver.write(120, 121, kShardBytes / 50);
  REQUIRE(saver.log.count() == 1);
  CHECK(!saver.log.latest(2)[0].is_late());
  CHECK(saver.log.latest(2)[0].bytes == 2 * kShardBytes);
}

TEST_CASE("a checkpoint is published even after its successor") {
  Saver saver;
  const Seq open = saver.write(0, 1, kShardBytes);
  saver.write(10, 11, kShardBytes);
  saver.log.note_published([&](Seq first, Seq) { return first != open; }, Saver::at(12));
  saver.log.note_published([](Seq, Seq) { return true; }, Saver::at(13));
  CHECK(saver.log.latest(2)[0].published == Saver::at(13));
  CHECK(saver.log.latest(2)[1].published == Saver::at(12));
}

TEST_CASE("only the latest checkpoints are kept, and all are counted") {
  Saver saver;
  for (int index = 0; index < 9000; ++index) saver.write(10.0 * index, 10.0 * index + 1, kShardBytes);
  CHECK(saver.log.latest(9000).size() == CheckpointLog::kMaxParts);
  CHECK(saver.log.count() == 9000);
}

}  // namespace cistern::fs
