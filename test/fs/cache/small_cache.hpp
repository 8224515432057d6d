#pragma once

#include <fcntl.h>

#include "fs/cache/index/chunk_index.hpp"
#include "fs/cache/index/chunk_writer.hpp"
#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::fs {

// A chunk index on real folders, the fastest first. A file's number is its key and its path hash.
class SmallCache {
 public:
  SmallCache(std::vector<uint64_t> capacities, uint64_t file_size)
      : capacities_(std::move(capacities)), file_size_(file_size) {
    reopen();
  }

  // As the next daemon would find it.
  void reopen() {
    for (Tier& tier : tiers) tier.local_disk.keep_files();
    index.reset();
    tiers.clear();
    for (const uint64_t capacity : capacities_) {
      std::filesystem::create_directory(path(tiers.size()));
      const unsigned level = tiers.size();
      tiers.emplace_back(UniqueFd(::open(path(level).c_str(), O_DIRECTORY)), capacity).level = level;
    }
    index = std::make_unique<ChunkIndex>(tiers);
  }

  [[nodiscard]] std::filesystem::path path(size_t tier = 0) const {
    return folder_.path() / std::to_string(tier);
  }
  [[nodiscard]] LocalDisk& local_disk() { return tiers.front().local_disk; }

  [[nodiscard]] IncomingChunk arrival(uint64_t file, uint64_t chunk = 0,
                                      EvictionClass use = EvictionClass::kHome,
                                      FetchReason reason = {}) const {
    return {{SourceKey{file}, chunk}, {PathHash{file}, file_size_, true}, use, reason};
  }

  static std::string bytes_of(const IncomingChunk& one) {
    std::string bytes(one.length(), static_cast<char>('a' + (raw(one.key.source) + one.key.index) % 26));
    return bytes;
  }

  bool put(const IncomingChunk& one) const {
    return ChunkWriter(*index).write(one, Bytes::from(bytes_of(one))).value();
  }

  // Also checks its bytes.
  bool has(uint64_t file, uint64_t chunk = 0) {
    const auto slice = index->find({SourceKey{file}, chunk});
    if (slice && slice->load(pool).value().view != bytes_of(arrival(file, chunk))) FAIL("the wrong bytes");
    return slice.has_value();
  }

  // As a program would. Returns whether it was a hit.
  bool read(uint64_t file, EvictionClass use = EvictionClass::kHome) {
    const auto one = arrival(file, 0, use);
    index->note_read(one.key, one.length());
    const bool hit = has(file);
    if (!hit) put(one);
    return hit;
  }

  uint64_t count(uint64_t from, uint64_t to) {
    uint64_t found = 0;
    for (uint64_t file = from; file < to; ++file) found += has(file) ? 1 : 0;
    return found;
  }

 private:
  ScratchFolder folder_;
  std::vector<uint64_t> capacities_;
  uint64_t file_size_;

 public:
  BufferPool pool{2};
  Tiers tiers;
  std::unique_ptr<ChunkIndex> index;
};

}  // namespace cistern::fs
