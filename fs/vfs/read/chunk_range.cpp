#include "fs/vfs/read/chunk_range.hpp"

namespace cistern::fs {

std::vector<ChunkRange> parts_of(const Entry& file, const Layout& layout, uint64_t from, uint64_t to) {
  std::vector<ChunkRange> parts;
  to = std::min(to, layout.size());
  if (from >= to) return parts;
  const auto extend = [&](ChunkRange::Kind kind, SourceKey key, const Extent& source, uint64_t end) {
    for (end = std::min(end, to); from < end; from += parts.back().size) {
      const uint64_t left_in_chunk = kChunkSize - (from - source.offset) % kChunkSize;
      parts.push_back({kind, key, source, from, std::min(end - from, left_in_chunk)});
    }
  };
  const auto extend_to_extent = [&](uint64_t end) {
    const Fingerprint& base = file.base();
    extend(ChunkRange::Kind::kBase, base_key(file), {.length = base.size()},
           std::min(end, layout.kept().value_or(0)));
    extend(ChunkRange::Kind::kZeros, {}, {}, end);
  };
  for (const Extent& extent : layout.extents(from, to)) {
    extend_to_extent(extent.offset);
    extend(extent.is_hole() ? ChunkRange::Kind::kZeros : ChunkRange::Kind::kExtent, extent_key(extent),
           extent, extent.end());
  }
  extend_to_extent(to);
  return parts;
}

}  // namespace cistern::fs
