#include <fstream>

#include "fs/cache/policy/read_ahead.hpp"
#include "fs/cache/upkeep/chunk_manifest.hpp"
#include "fs/cache/upkeep/manifest_file.hpp"
#include "test/fs/cache/small_cache.hpp"

namespace cistern::fs {
namespace {

// The numbers of the chunks of file 0 that it has.
std::string chunks_in(SmallCache& cache) {
  std::string found;
  for (uint64_t chunk = 0; chunk < 6; ++chunk) found += cache.has(0, chunk) ? std::to_string(chunk) : "";
  return found;
}

uint64_t disk_usage(SmallCache& cache) {
  uint64_t bytes = 0;
  for (const auto& [name, taken] : cache.local_disk().find_files()) bytes += taken;
  return bytes;
}

std::vector<ManifestPage> manifest_of(const SmallCache& cache) {
  std::vector<ManifestPage> pages;
  ChunkManifest(*cache.index).manifest(0, [&](ManifestPage page) { pages.push_back(std::move(page)); });
  return pages;
}

void pass_to_next_job(SmallCache& cache, const std::vector<ManifestPage>& manifest) {
  REQUIRE(write_manifest(cache.local_disk(),
                         [&](const TakePage& take) { std::ranges::for_each(manifest, take); }));
  cache.reopen();
  ChunkManifest(*cache.index).inherit(0, read_manifest(cache.local_disk()));
}

TEST_CASE("a full cache keeps what it has, and gives up copies, then home chunks, for higher uses") {
  SmallCache cache({3 * kChunkSize}, 6 * kChunkSize);
  const std::array uses{EvictionClass::kHome, EvictionClass::kCopy, EvictionClass::kHome,
                        EvictionClass::kCopy, EvictionClass::kHome, EvictionClass::kHome};
  for (uint64_t chunk = 0; chunk < 4; ++chunk) cache.put(cache.arrival(0, chunk, uses.at(chunk)));
  CHECK(chunks_in(cache) == "012");
  for (uint64_t chunk = 4; chunk < 6; ++chunk) cache.put(cache.arrival(0, chunk, uses.at(chunk)));
  CHECK(chunks_in(cache) == "024");
  REQUIRE(cache.local_disk().reserve(kChunkSize, EvictionClass::kUndrained));
  CHECK(chunks_in(cache).size() == 2);
  CHECK_FALSE(cache.local_disk().reserve(3 * kChunkSize, EvictionClass::kUndrained));
}

TEST_CASE("a path leads to the file that had it last, for as long as that is cached") {
  SmallCache cache({3 * kChunkSize}, kChunkSize);
  const auto put_at = [&](uint64_t file, PathHash path, EvictionClass use) {
    IncomingChunk chunk = cache.arrival(file, 0, use);
    chunk.origin.path_hash = path;
    if (!cache.index->renew(chunk)) cache.put(chunk);
  };
  const auto file_at = [&](PathHash path) { return cache.index->files_with({&path, 1}).front(); };
  constexpr PathHash kPath{71};
  constexpr PathHash kNewPath{72};
  put_at(0, kPath, EvictionClass::kCopy);
  const uint64_t replaced = file_at(kPath);
  put_at(1, kPath, EvictionClass::kHome);
  const uint64_t present = file_at(kPath);
  CHECK(present != replaced);
  REQUIRE(cache.local_disk().reserve(2 * kChunkSize, EvictionClass::kUndrained));
  REQUIRE_FALSE(cache.has(0, 0));
  CHECK(file_at(kPath) == present);
  put_at(1, kNewPath, EvictionClass::kHome);
  CHECK(file_at(kPath) == 0);
  CHECK(file_at(kNewPath) == present);
  REQUIRE(cache.local_disk().reserve(kChunkSize, EvictionClass::kUndrained));
  CHECK(file_at(kNewPath) == 0);
}

TEST_CASE("a chunk that is being read is not evicted") {
  SmallCache cache({3 * kChunkSize}, 3 * kChunkSize);
  for (uint64_t chunk = 0; chunk < 3; ++chunk) cache.put(cache.arrival(0, chunk, EvictionClass::kCopy));
  const auto reading = cache.index->find({SourceKey{0}, 0});
  CHECK_FALSE(cache.local_disk().reserve(3 * kChunkSize, EvictionClass::kUndrained));
  CHECK(chunks_in(cache) == "0");
}

TEST_CASE("a file that the kernel was handed is evicted whole, never punched") {
  SmallCache cache({3 * kChunkSize}, 3 * kChunkSize);
  cache.put(cache.arrival(0, 0));
  cache.put(cache.arrival(0, 1));
  CHECK(cache.index->hand_out(SourceKey{0}, 3 * kChunkSize) == nullptr);
  cache.put(cache.arrival(0, 2));
  const UniqueFd kernels_own(::dup(cache.index->hand_out(SourceKey{0}, 3 * kChunkSize)->get()));
  REQUIRE(cache.local_disk().reserve(1, EvictionClass::kUndrained));
  CHECK(chunks_in(cache).empty());
  std::array<char, 1> first{};
  REQUIRE(kernels_own.read_at(first, 0));
  CHECK(first[0] == 'a');
}

TEST_CASE("small files share segments, tiny ones share blocks, and eviction gives the disk its space back") {
  for (const uint64_t size : {600, 8192, 20'000}) {
    SmallCache cache({kChunkSize}, size);
    for (uint64_t file = 0; file < kChunkSize / size + 50; ++file) cache.read(file);
    CHECK(cache.count(0, 4000) * size > kChunkSize * 95 / 100);
    CHECK(cache.local_disk().find_files().size() <= 9);
    REQUIRE(cache.local_disk().reserve(kChunkSize / 2, EvictionClass::kUndrained));
    CHECK(cache.count(0, 4000) * size > kChunkSize * 45 / 100);
    CHECK(disk_usage(cache) <= kChunkSize * 55 / 100);
  }
}

TEST_CASE("the next job gets only chunks whose bytes are still what the catalogue says") {
  constexpr uint64_t kSize = 16 << 10U;
  SmallCache cache({kChunkSize}, kSize);
  for (uint64_t file = 0; file < 20; ++file) cache.read(file);
  const auto outdated = manifest_of(cache);
  REQUIRE(cache.local_disk().reserve(kChunkSize - 15 * kSize, EvictionClass::kUndrained));
  cache.local_disk().release(kChunkSize - 15 * kSize);
  for (uint64_t file = 100; file < 140; ++file) cache.read(file);

  pass_to_next_job(cache, outdated);
  CHECK(cache.count(0, 140) == 0);
  for (uint64_t file = 0; file < 140; ++file) cache.index->verify(cache.arrival(file), cache.pool);
  CHECK(cache.count(0, 140) == 15);
  CHECK(cache.local_disk().used() == 15 * kSize);
  CHECK(disk_usage(cache) < 17 * kSize);
}

TEST_CASE("a damaged catalogue gives nothing, and its files are deleted") {
  SmallCache cache({kChunkSize}, 50'000);
  cache.read(1);
  REQUIRE(write_manifest(cache.local_disk(),
                         [&](const TakePage& take) { ChunkManifest(*cache.index).manifest(0, take); }));
  std::fstream(cache.path() / kManifestName, std::ios::in | std::ios::out).seekp(30).write("??", 2);
  cache.reopen();
  ChunkManifest(*cache.index).inherit(0, read_manifest(cache.local_disk()));
  CHECK_FALSE(cache.index->is_unverified({SourceKey{1}, 0}));
  CHECK(cache.local_disk().find_files().size() == 1);
}

TEST_CASE("what an earlier job left stays while this one uses it, and else gives way at once") {
  constexpr uint64_t kSize = 16 << 10U;
  for (const bool same_dataset : {true, false}) {
    SmallCache cache({100 * kSize}, kSize);
    for (uint64_t file = 0; file < 200; file += 2) cache.read(file);
    pass_to_next_job(cache, manifest_of(cache));
    uint64_t hits = 0;
    for (uint64_t file = same_dataset ? 0 : 1000, end = file + (same_dataset ? 200 : 100); file < end;
         ++file) {
      cache.index->verify(cache.arrival(file), cache.pool);
      hits += cache.read(file) ? 1 : 0;
    }
    if (same_dataset) CHECK(hits == 100);
    // The last few are hard to find by sampling.
    if (!same_dataset) CHECK(cache.count(1000, 1100) >= 97);
  }
}

TEST_CASE("read-ahead asks for each chunk once, and stops at a seek") {
  constexpr uint64_t kRead = 128 << 10U;
  ReadAhead ahead;
  uint64_t requested = kChunkSize;
  for (uint64_t offset = 0; offset < 10 * kChunkSize; offset += kRead) {
    const auto [from, to] = ahead.advance(offset, kRead, 6);
    if (from < to) CHECK(from == std::exchange(requested, to));
  }
  CHECK(requested == 16 * kChunkSize);
  CHECK(ahead.advance(100 * kChunkSize, kRead, 6).second == 0);
}

}  // namespace
}  // namespace cistern::fs
