#pragma once

#include <map>
#include <optional>
#include <vector>

#include "meta/model/entry.hpp"

namespace cistern::meta {

// Stands for zeros that take no space.
constexpr BlobId kHole{UINT64_MAX};

// The holder of a blob that has been spilled to the backing store.
constexpr Rank kSpilled{UINT32_MAX};

// The largest file that may be written: what ext4, and so most cache disks, can hold.
constexpr uint64_t kLargestFile = (uint64_t{1} << 44U) - 4096;

// A range of a file that is stored in a blob.
struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;
  Rank holder{};
  BlobId blob{};
  uint64_t blob_offset = 0;

  [[nodiscard]] uint64_t end() const { return offset + length; }
  [[nodiscard]] bool is_hole() const { return blob == kHole; }
  // The part inside [from, to), which must overlap it.
  [[nodiscard]] Extent clipped(uint64_t from, uint64_t to) const;
  bool operator==(const Extent&) const = default;
};

// Extents laid over something older: a file's content over its base on the backing store, or a patch over the
// version before it. Between the extents the older bytes show, up to `kept`; past that there are zeros.
class Layout {
 public:
  Layout() = default;
  explicit Layout(const StoredLayout& stored);
  [[nodiscard]] StoredLayout to_stored() const;

  // Exact once truncated. Before that, the least size that the result has.
  [[nodiscard]] uint64_t size() const { return size_; }
  // Empty if never truncated.
  [[nodiscard]] std::optional<uint64_t> kept() const { return kept_; }
  // Whether nothing older shows.
  [[nodiscard]] bool whole() const { return kept_ == 0; }
  [[nodiscard]] bool changes_nothing() const { return !kept_ && size_ == 0; }
  [[nodiscard]] uint64_t stored_bytes() const;
  [[nodiscard]] size_t extent_count() const { return extents_.size(); }

  // In order, and not clipped.
  [[nodiscard]] std::vector<Extent> extents(uint64_t from = 0, uint64_t to = UINT64_MAX) const;

  // The first that ends after `offset`.
  [[nodiscard]] std::optional<Extent> extent_from(uint64_t offset) const;

  void put(Extent extent);
  void punch(uint64_t from, uint64_t to) { put({from, to - from, {}, kHole, from}); }
  // The older bytes show there again.
  void erase(uint64_t from, uint64_t to);
  void extend(uint64_t size) { size_ = std::max(size_, size); }
  void truncate(uint64_t size);
  void apply(const Layout& patch);
  // For a patch that appends: moves it so that it starts at `offset`.
  void move_to(uint64_t offset);

 private:
  uint64_t size_ = 0;
  std::optional<uint64_t> kept_;
  std::map<uint64_t, Extent> extents_;
};

StoredExtent to_stored(const Extent& extent);
Extent to_extent(const StoredExtent& stored_extent);
uint64_t stored_bytes(const StoredLayout& layout);

}  // namespace cistern::meta
