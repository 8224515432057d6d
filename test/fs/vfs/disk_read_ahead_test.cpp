#include "fs/vfs/read/disk_read_ahead.hpp"

#include "test/fs/cache/small_cache.hpp"

namespace cistern::fs {
namespace {

// Counts the reads, and leaves them to the reader.
class IdlePool final : public BlockingPool {
 public:
  void post(std::move_only_function<void()> /*work*/) override { ++posted; }
  Result<> call_loop(std::move_only_function<Task<>()> /*task*/) override { return {}; }
  [[nodiscard]] Duration longest_wait() const override { return {}; }
  void join() override {}

  int posted = 0;

 private:
  Task<> run_erased(std::move_only_function<void()> work, Kind /*kind*/) override { co_return work(); }
};

TEST_CASE("scattered reads soon stop the disk's read-ahead, and a stream after them gets it back") {
  constexpr uint64_t kChunks = 8;
  constexpr uint64_t kRequest = 128 << 10U;
  SmallCache cache({(kChunks + 1) * kChunkSize}, kChunks * kChunkSize);
  for (uint64_t chunk = 0; chunk < kChunks; ++chunk) REQUIRE(cache.put(cache.arrival(1, chunk)));
  const auto keeps_it_open = cache.index->find({SourceKey{1}, 0});
  IdlePool pool;
  DiskReadAhead ahead(*cache.index, pool, 4);

  const auto chunks_read_ahead = [&](uint64_t used_of_each) {
    pool.posted = 0;
    for (uint64_t visit = 0; visit < 200; ++visit) {
      if (visit % kChunks == 0) ahead.forget(SourceKey{1});
      for (uint64_t offset = 0; offset < used_of_each; offset += kRequest) {
        const ChunkRange part{ChunkRange::Kind::kBase,
                              SourceKey{1},
                              {.length = kChunks * kChunkSize},
                              visit % kChunks * kChunkSize + offset,
                              kRequest};
        if (offset == 0) ahead.begin(part);
        std::ignore = ahead.take(part);
      }
    }
    return pool.posted;
  };
  CHECK(chunks_read_ahead(kChunkSize) == 200);
  CHECK(chunks_read_ahead(kChunkSize / 4) < 20);
  CHECK(chunks_read_ahead(kChunkSize) > 180);
}

}  // namespace
}  // namespace cistern::fs
