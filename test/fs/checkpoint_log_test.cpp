#include "fs/rhythm/checkpoint_log.hpp"

#include "test/catch.hpp"

namespace cistern {
namespace {

struct Saver {
  static Instant at(double seconds) { return Instant(1h + to_duration(seconds)); }

  Seq write(double began, double ended, uint64_t bytes) {
    ++last;
    log.note_version({last, FileId{last}, Rank{0}, at(began), at(ended), bytes}, 2s);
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
  REQUIRE(saver.log.all().size() == 1);
  const Checkpoint& checkpoint = saver.log.all().front();
  CHECK(checkpoint.stall() == 30s);
  CHECK(checkpoint.files == 2);
  CHECK(!checkpoint.drain_time());
  saver.log.note_upload(slow, kShardBytes, Saver::at(42));
  CHECK(checkpoint.drain_time() == 12s);
}

TEST_CASE("a small file that is written every second neither joins checkpoints nor lengthens them") {
  Saver saver;
  for (int second = 0; second < 100; ++second) {
    saver.write(second, second, 5000);
    if (second % 20 == 10) saver.write(second + 0.5, second + 0.75, kShardBytes);
  }
  REQUIRE(saver.log.all().size() == 5);
  for (const Checkpoint& checkpoint : saver.log.all()) {
    CHECK(checkpoint.stall() == 250ms);
    CHECK(checkpoint.bytes == kShardBytes);
  }
}

TEST_CASE("a checkpoint is late if the next begins before its upload ends") {
  Saver saver;
  const Seq first = saver.write(0, 1, kShardBytes);
  saver.log.note_upload(first, kShardBytes, Saver::at(9));
  const Seq second = saver.write(10, 11, kShardBytes);
  saver.write(20, 21, kShardBytes);
  CHECK(saver.log.all()[1].is_late());
  saver.log.note_upload(second, kShardBytes, Saver::at(22));
  CHECK(!saver.log.all()[0].is_late());
  CHECK(saver.log.all()[1].is_late());
  CHECK(!saver.log.all()[2].is_late());
}

TEST_CASE("only the latest checkpoints are kept, under their own numbers") {
  Saver saver;
  for (int index = 0; index < 3000; ++index) saver.write(10.0 * index, 10.0 * index + 1, kShardBytes);
  CHECK(saver.log.all().size() == CheckpointLog::kMostKept);
  CHECK(saver.log.all().back().number == 3000);
}

}  // namespace cistern
