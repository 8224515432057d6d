#pragma once

#include <unordered_map>
#include <vector>

#include "fs/cache/index/chunk_locations.hpp"
#include "fs/cache/policy/chunk.hpp"
#include "fs/disk/tiers.hpp"

namespace cistern::fs {

class TierAllocator;

// A sparse file with chunks of one large source, each at its own offset; or a segment, packed with small
// ones.
struct ChunkFile {
  ChunkFile(TierAllocator& owner, uint64_t file_id, std::optional<SourceKey> of_source);
  static std::string name_of(uint64_t id, bool is_segment);
  static bool is_name(std::string_view name) {
    return name.starts_with("segment-") || name.starts_with("chunks-");
  }

  TierAllocator& allocator;
  const uint64_t id;
  const std::optional<SourceKey> source;
  LocalFile local;
  std::shared_ptr<const UniqueFd> kept_open;
  size_t slots = 0;
  // The kernel may have mapped it, so nothing may be punched out of it.
  bool handed_out = false;
  // All of its source has been seen to be in it.
  bool is_whole = false;
};

// The unit of space: one chunk, or several tiny files that share blocks. Whoever shares it keeps it in place.
struct ChunkSlot {
  std::shared_ptr<ChunkFile> file;
  uint64_t offset = 0;
  uint32_t space = 0;
  uint32_t filled = 0;
  uint32_t position = 0;
  EvictionClass use = EvictionClass::kCopy;
  std::vector<ChunkKey> keys;
};

// Where the chunks on one tier lie. Not thread-safe.
class TierAllocator {
 public:
  struct SlotRef {
    std::shared_ptr<ChunkSlot> slot;
    uint32_t offset = 0;
  };

  TierAllocator(Tier& own_tier, size_t own_number) : tier(own_tier), number(own_number) {}

  // The space that a chunk needs in a new slot.
  static uint64_t space_for(uint64_t source_size, uint64_t length);
  // In a slot that is there already, if it is tiny and one has room.
  std::optional<SlotRef> squeeze_in(ChunkKey key, uint64_t source_size, EvictionClass use);
  // In a new slot, whose space must have been reserved.
  SlotRef allot(ChunkKey key, uint64_t source_size, EvictionClass use);
  std::shared_ptr<ChunkSlot> add(ChunkSlot slot);
  void remove(ChunkSlot& slot);
  void change_use(ChunkSlot& slot, EvictionClass use);

  [[nodiscard]] bool has_file_of(SourceKey source) const { return files_.contains(source); }
  [[nodiscard]] const std::vector<std::shared_ptr<ChunkSlot>>& slots(EvictionClass use) const;
  [[nodiscard]] uint64_t bytes(EvictionClass use) const {
    return use == EvictionClass::kHome ? home_.bytes : copies_.bytes;
  }
  [[nodiscard]] static bool is_pinned(const std::shared_ptr<ChunkSlot>& slot) { return slot.use_count() > 1; }
  [[nodiscard]] const std::shared_ptr<ChunkSlot>& share(const ChunkSlot& slot) const {
    return slots(slot.use)[slot.position];
  }
  // Each call gives another, far from the last, until it has given all. There must be one.
  const std::shared_ptr<ChunkSlot>& next_sample(EvictionClass use);
  // Saves opening a segment for each read, as far as descriptors can be spared.
  void keep_open(ChunkFile& file, std::shared_ptr<const UniqueFd> descriptor);

  Tier& tier;
  // Among the node's tiers.
  const size_t number;
  // Its last write did not work.
  bool is_failing = false;
  // Null unless other jobs may read its chunks.
  std::unique_ptr<ChunkLocations> locations;

 private:
  struct Section {
    std::vector<std::shared_ptr<ChunkSlot>> slots;
    uint64_t bytes = 0;
    uint64_t samples = 0;
    ChunkSlot* filling = nullptr;
  };

  Section& section(EvictionClass use) { return use == EvictionClass::kHome ? home_ : copies_; }
  void list(const std::shared_ptr<ChunkSlot>& slot);
  std::shared_ptr<ChunkSlot> unlist(ChunkSlot& slot);

  Section home_;
  Section copies_;
  std::unordered_map<SourceKey, std::shared_ptr<ChunkFile>> files_;
  std::shared_ptr<ChunkFile> segment_;
  uint64_t segment_end_ = 0;
  size_t open_segments_ = 0;
};

}  // namespace cistern::fs
