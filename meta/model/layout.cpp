#include "meta/model/layout.hpp"

namespace cistern::meta {
namespace {

bool continues(const Extent& first, const Extent& second) {
  return first.end() == second.offset && first.blob == second.blob &&
         first.blob_offset + first.length == second.blob_offset;
}

}  // namespace

Extent Extent::clipped(uint64_t from, uint64_t to) const {
  const uint64_t start = std::max(from, offset);
  return {start, std::min(to, end()) - start, holder, blob, blob_offset + (start - offset)};
}

StoredExtent to_stored(const Extent& extent) {
  StoredExtent stored_extent;
  stored_extent.set_offset(extent.offset);
  stored_extent.set_length(extent.length);
  stored_extent.set_holder(raw(extent.holder));
  stored_extent.set_blob(raw(extent.blob));
  stored_extent.set_blob_offset(extent.blob_offset);
  return stored_extent;
}

Extent to_extent(const StoredExtent& stored_extent) {
  return {stored_extent.offset(), stored_extent.length(), Rank{stored_extent.holder()},
          BlobId{stored_extent.blob()}, stored_extent.blob_offset()};
}

uint64_t stored_bytes(const StoredLayout& layout) {
  uint64_t bytes = 0;
  for (const StoredExtent& stored_extent : layout.extents())
    bytes += to_extent(stored_extent).is_hole() ? 0 : stored_extent.length();
  return bytes;
}

Layout::Layout(const StoredLayout& stored) : size_(stored.size()) {
  if (stored.has_kept()) kept_ = stored.kept();
  uint64_t reached = 0;
  for (const StoredExtent& stored_extent : stored.extents()) {
    const Extent extent = to_extent(stored_extent);
    // No daemon makes these, and everything here relies on there being none.
    if (extent.offset < reached || extent.end() <= extent.offset) continue;
    extents_.emplace_hint(extents_.end(), extent.offset, extent);
    reached = extent.end();
  }
}

StoredLayout Layout::to_stored() const {
  StoredLayout stored;
  stored.set_size(size_);
  if (kept_) stored.set_kept(*kept_);
  for (const auto& [offset, extent] : extents_) *stored.add_extents() = meta::to_stored(extent);
  return stored;
}

uint64_t Layout::stored_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [offset, extent] : extents_) bytes += extent.is_hole() ? 0 : extent.length;
  return bytes;
}

std::vector<Extent> Layout::extents(uint64_t from, uint64_t to) const {
  std::vector<Extent> found;
  auto item = extents_.upper_bound(from);
  if (item != extents_.begin() && std::prev(item)->second.end() > from) --item;
  for (; item != extents_.end() && item->first < to; ++item) found.push_back(item->second);
  return found;
}

std::optional<Extent> Layout::extent_from(uint64_t offset) const {
  auto item = extents_.upper_bound(offset);
  if (item != extents_.begin() && std::prev(item)->second.end() > offset) --item;
  return item == extents_.end() ? std::nullopt : std::optional(item->second);
}

void Layout::erase(uint64_t from, uint64_t to) {
  for (const Extent& old : extents(from, to)) {
    extents_.erase(old.offset);
    if (old.offset < from) extents_[old.offset] = old.clipped(0, from);
    if (old.end() > to) extents_[to] = old.clipped(to, UINT64_MAX);
  }
}

void Layout::put(Extent extent) {
  if (extent.length == 0) return;
  size_ = std::max(size_, extent.end());
  erase(extent.offset, extent.end());
  auto next = extents_.lower_bound(extent.offset);
  if (next != extents_.end() && continues(extent, next->second)) {
    extent.length += next->second.length;
    next = extents_.erase(next);
  }
  if (next != extents_.begin() && continues(std::prev(next)->second, extent)) {
    std::prev(next)->second.length += extent.length;
  } else {
    extents_.emplace_hint(next, extent.offset, extent);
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
  for (const auto& [offset, extent] : patch.extents_) put(extent);
}

void Layout::move_to(uint64_t offset) {
  const auto old = std::exchange(extents_, {});
  size_ = 0;
  for (auto [start, extent] : old) {
    extent.offset = offset + (start - old.begin()->first);
    put(extent);
  }
}

}  // namespace cistern::meta
