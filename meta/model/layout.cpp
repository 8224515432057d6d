#include "meta/model/layout.hpp"

namespace cistern {
namespace {

bool continues(const Piece& first, const Piece& second) {
  return first.end() == second.offset && first.blob == second.blob &&
         first.blob_offset + first.length == second.blob_offset;
}

}  // namespace

Piece Piece::clipped(uint64_t from, uint64_t to) const {
  const uint64_t start = std::max(from, offset);
  return {start, std::min(to, end()) - start, holder, blob, blob_offset + (start - offset)};
}

Extent to_extent(const Piece& piece) {
  Extent extent;
  extent.set_offset(piece.offset);
  extent.set_length(piece.length);
  extent.set_holder(raw(piece.holder));
  extent.set_blob(raw(piece.blob));
  extent.set_blob_offset(piece.blob_offset);
  return extent;
}

Piece to_piece(const Extent& extent) {
  return {extent.offset(), extent.length(), Rank{extent.holder()}, BlobId{extent.blob()},
          extent.blob_offset()};
}

uint64_t stored_bytes(const StoredLayout& layout) {
  uint64_t bytes = 0;
  for (const Extent& extent : layout.extents()) bytes += to_piece(extent).is_hole() ? 0 : extent.length();
  return bytes;
}

Layout::Layout(const StoredLayout& stored) : size_(stored.size()) {
  if (stored.has_kept()) kept_ = stored.kept();
  uint64_t reached = 0;
  for (const Extent& extent : stored.extents()) {
    const Piece piece = to_piece(extent);
    // No daemon makes these, and everything here relies on there being none.
    if (piece.offset < reached || piece.end() <= piece.offset) continue;
    pieces_.emplace_hint(pieces_.end(), piece.offset, piece);
    reached = piece.end();
  }
}

StoredLayout Layout::store() const {
  StoredLayout stored;
  stored.set_size(size_);
  if (kept_) stored.set_kept(*kept_);
  for (const auto& [offset, piece] : pieces_) *stored.add_extents() = to_extent(piece);
  return stored;
}

uint64_t Layout::stored_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [offset, piece] : pieces_) bytes += piece.is_hole() ? 0 : piece.length;
  return bytes;
}

std::vector<Piece> Layout::pieces(uint64_t from, uint64_t to) const {
  std::vector<Piece> found;
  auto item = pieces_.upper_bound(from);
  if (item != pieces_.begin() && std::prev(item)->second.end() > from) --item;
  for (; item != pieces_.end() && item->first < to; ++item) found.push_back(item->second);
  return found;
}

std::optional<Piece> Layout::piece_from(uint64_t offset) const {
  auto item = pieces_.upper_bound(offset);
  if (item != pieces_.begin() && std::prev(item)->second.end() > offset) --item;
  return item == pieces_.end() ? std::nullopt : std::optional(item->second);
}

void Layout::erase(uint64_t from, uint64_t to) {
  for (const Piece& old : pieces(from, to)) {
    pieces_.erase(old.offset);
    if (old.offset < from) pieces_[old.offset] = old.clipped(0, from);
    if (old.end() > to) pieces_[to] = old.clipped(to, UINT64_MAX);
  }
}

void Layout::put(Piece piece) {
  if (piece.length == 0) return;
  size_ = std::max(size_, piece.end());
  erase(piece.offset, piece.end());
  auto next = pieces_.lower_bound(piece.offset);
  if (next != pieces_.end() && continues(piece, next->second)) {
    piece.length += next->second.length;
    next = pieces_.erase(next);
  }
  if (next != pieces_.begin() && continues(std::prev(next)->second, piece)) {
    std::prev(next)->second.length += piece.length;
  } else {
    pieces_.emplace_hint(next, piece.offset, piece);
  }
}

void Layout::truncate(uint64_t size) {
  erase(size, UINT64_MAX);
  kept_ = std::min(kept_.value_or(size), size);
  size_ = size;
}

void Layout::apply(const Layout& patch) {
  if (patch.kept_) truncate(*patch.kept_);
  extend(patch.size_);
  for (const auto& [offset, piece] : patch.pieces_) put(piece);
}

void Layout::move_to(uint64_t offset) {
  const auto old = std::exchange(pieces_, {});
  size_ = 0;
  for (auto [start, piece] : old) {
    piece.offset = offset + (start - old.begin()->first);
    put(piece);
  }
}

}  // namespace cistern
