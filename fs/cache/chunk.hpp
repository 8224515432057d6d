#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "transport/bytes.hpp"

namespace cistern {

constexpr uint64_t kChunkSize = kBulkSize;

// Names bytes that never change, so nothing cached is ever invalid.
enum class SourceKey : uint64_t {};

struct ChunkKey {
  SourceKey source;
  uint64_t index;

  auto operator<=>(const ChunkKey&) const = default;
};

inline uint64_t chunk_count(uint64_t source_size) { return (source_size + kChunkSize - 1) / kChunkSize; }

inline uint64_t chunk_length(uint64_t source_size, uint64_t index) {
  return std::min(kChunkSize, source_size - index * kChunkSize);
}

}  // namespace cistern
