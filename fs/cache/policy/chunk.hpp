#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/bytes/bytes.hpp"
#include "transport/bytes/checksum.hpp"

namespace cistern::fs {

constexpr uint64_t kChunkSize = kBulkSize;

// Names bytes that never change, so nothing cached is ever invalid.
enum class SourceKey : uint64_t {};

struct ChunkKey {
  SourceKey source;
  uint64_t index;

  auto operator<=>(const ChunkKey&) const = default;
};

inline uint64_t hash_of(ChunkKey key) { return stable_hash({raw(key.source), key.index}); }

struct ChunkKeyHash {
  size_t operator()(ChunkKey key) const noexcept { return raw(key.source) + key.index * 0x9e3779b97f4a7c15; }
};

// Stands for a path in the mount, so that a list can speak of cached files without looking them up.
enum class PathHash : uint64_t {};
constexpr PathHash kRootPathHash{0};

inline PathHash path_hash_below(PathHash directory, std::string_view name) {
  return PathHash{stable_hash({raw(directory)}, name)};
}

inline PathHash path_hash_of(const AncestorChain& chain) {
  PathHash path_hash = kRootPathHash;
  for (auto link = chain.links().rbegin(); link != chain.links().rend(); ++link) {
    if (id_of(*link) != kRoot) path_hash = path_hash_below(path_hash, link->name());
  }
  return path_hash;
}

// What the cache knows of the source of a chunk.
struct Origin {
  PathHash path_hash{};
  // One word, since every chunk has it.
  uint64_t size : 63 = 0;
  // Its key will stand for the same bytes in a later job.
  bool lasting : 1 = false;
};

inline uint64_t chunk_count(uint64_t source_size) { return (source_size + kChunkSize - 1) / kChunkSize; }

inline uint64_t chunk_length(uint64_t source_size, uint64_t index) {
  return std::min(kChunkSize, source_size - index * kChunkSize);
}

// A chunk's checksum is made of those of such parts, like a written file's blocks.
constexpr uint64_t kChecksumPart = 256 << 10U;

inline uint64_t add_to_checksum(uint64_t so_far, uint64_t of_part) { return stable_hash({so_far, of_part}); }

inline uint64_t chunk_checksum(std::string_view bytes) {
  uint64_t sum = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += kChecksumPart)
    sum = add_to_checksum(sum, checksum(bytes.substr(offset, kChecksumPart)));
  return sum;
}

}  // namespace cistern::fs
