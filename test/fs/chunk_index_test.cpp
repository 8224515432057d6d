#include "fs/cache/chunk_index.hpp"

#include <fcntl.h>

#include "fs/cache/read_ahead.hpp"
#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern {
namespace {

// Room for three chunks, of one source of `chunks`.
struct SmallCache {
  void put(uint64_t chunk, Use use) {
    const Bytes bytes = Bytes::from(std::string(kChunkSize, static_cast<char>('a' + chunk)));
    REQUIRE(index.store({SourceKey{1}, chunk}, chunks * kChunkSize, bytes, use));
  }

  // The last byte of each chunk that it has.
  std::string contents() {
    std::string found;
    for (uint64_t chunk = 0; chunk < chunks; ++chunk) {
      if (const auto slice = index.find({SourceKey{1}, chunk}))
        found += slice->load(pool).value().view.back();
    }
    return found;
  }

  uint64_t chunks;
  ScratchFolder folder;
  BufferPool pool{1};
  Store store{Descriptor(::open(folder.path().c_str(), O_DIRECTORY)), 3 * kChunkSize};
  ChunkIndex index{store};
};

TEST_CASE("a full cache keeps what it has, and gives up copies, then home chunks, for higher uses") {
  SmallCache cache{6};
  cache.put(0, Use::kHome);
  cache.put(1, Use::kCopy);
  cache.put(2, Use::kHome);
  cache.put(3, Use::kCopy);
  CHECK(cache.contents() == "abc");
  cache.put(4, Use::kHome);
  cache.put(5, Use::kHome);
  CHECK(cache.contents() == "ace");
  REQUIRE(cache.store.reserve(kChunkSize, Use::kUndrained));
  CHECK(cache.contents() == "ce");
  CHECK_FALSE(cache.store.reserve(3 * kChunkSize, Use::kUndrained));
}

TEST_CASE("a chunk that is being read is not evicted") {
  SmallCache cache{3};
  for (uint64_t chunk = 0; chunk < 3; ++chunk) cache.put(chunk, Use::kCopy);
  const auto reading = cache.index.find({SourceKey{1}, 0});
  CHECK_FALSE(cache.store.reserve(3 * kChunkSize, Use::kUndrained));
  CHECK(cache.contents() == "a");
}

TEST_CASE("a file that the kernel was handed is evicted whole, never punched") {
  SmallCache cache{3};
  cache.put(0, Use::kHome);
  cache.put(1, Use::kHome);
  CHECK(cache.index.hand_out(SourceKey{1}) == nullptr);
  cache.put(2, Use::kHome);
  const Descriptor kernels_own(::dup(cache.index.hand_out(SourceKey{1})->get()));
  REQUIRE(cache.store.reserve(1, Use::kUndrained));
  CHECK(cache.contents().empty());
  std::array<char, 1> first{};
  REQUIRE(kernels_own.read_at(first, 0));
  CHECK(first[0] == 'a');
}

TEST_CASE("read-ahead asks for each chunk once, and stops at a seek") {
  constexpr uint64_t kRead = 128 << 10U;
  ReadAhead ahead;
  uint64_t requested = kChunkSize;
  for (uint64_t offset = 0; offset < 10 * kChunkSize; offset += kRead) {
    const auto [from, to] = ahead.advance(offset, kRead);
    if (from < to) CHECK(from == std::exchange(requested, to));
  }
  CHECK(requested == 16 * kChunkSize);
  CHECK(ahead.advance(100 * kChunkSize, kRead).second == 0);
}

}  // namespace
}  // namespace cistern
