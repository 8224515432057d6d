#pragma once

#include "fs/vfs/read/source_keys.hpp"

namespace cistern::fs {

// A range of a file that lies in one chunk of one source, or in a hole.
struct ChunkRange {
  enum class Kind { kZeros, kBase, kExtent } kind = Kind::kZeros;
  SourceKey key{};
  // The source, as a range of the file.
  Extent source;
  uint64_t offset = 0;
  uint64_t size = 0;

  [[nodiscard]] ChunkKey chunk() const { return {key, (offset - source.offset) / kChunkSize}; }
  [[nodiscard]] uint64_t offset_in_chunk() const { return (offset - source.offset) % kChunkSize; }
  [[nodiscard]] uint64_t chunk_size() const { return chunk_length(source.length, chunk().index); }
  [[nodiscard]] bool ends_chunk() const { return offset_in_chunk() + size == chunk_size(); }
};

// `layout` is the content of `file`, whose own is ignored.
std::vector<ChunkRange> parts_of(const Entry& file, const Layout& layout, uint64_t from, uint64_t to);

}  // namespace cistern::fs
