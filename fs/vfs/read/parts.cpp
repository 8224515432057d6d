#include "fs/vfs/read/parts.hpp"

namespace cistern {

std::vector<Part> parts_of(const Entry& file, const Layout& layout, uint64_t from, uint64_t to) {
  std::vector<Part> parts;
  to = std::min(to, layout.size());
  if (from >= to) return parts;
  const auto extend = [&](Part::Kind kind, SourceKey key, const Piece& source, uint64_t end) {
    for (end = std::min(end, to); from < end; from += parts.back().size) {
      const uint64_t left_in_chunk = kChunkSize - (from - source.offset) % kChunkSize;
      parts.push_back({kind, key, source, from, std::min(end - from, left_in_chunk)});
    }
  };
  const auto extend_to_piece = [&](uint64_t end) {
    const Stamp& base = file.base();
    extend(Part::Kind::kBase, base_key(file), {.length = base.size()},
           std::min(end, layout.kept().value_or(0)));
    extend(Part::Kind::kZeros, {}, {}, end);
  };
  for (const Piece& piece : layout.pieces(from, to)) {
    extend_to_piece(piece.offset);
    extend(piece.is_hole() ? Part::Kind::kZeros : Part::Kind::kPiece, piece_key(piece), piece, piece.end());
  }
  extend_to_piece(to);
  return parts;
}

}  // namespace cistern
