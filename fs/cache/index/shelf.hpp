#pragma once

#include <unordered_map>
#include <vector>

#include "fs/cache/policy/chunk.hpp"
#include "fs/disk/tiers.hpp"

namespace cistern {

class Shelf;

// A sparse file with chunks of one large source, each at its own offset; or a segment, packed with small
// ones.
struct ChunkFile {
  ChunkFile(Shelf& owner, uint64_t file_id, std::optional<SourceKey> of_source);
  static std::string name_of(uint64_t id, bool is_segment);
  static bool is_name(std::string_view name) {
    return name.starts_with("segment-") || name.starts_with("chunks-");
  }

  Shelf& shelf;
  const uint64_t id;
  const std::optional<SourceKey> source;
  StoredFile stored;
  std::shared_ptr<const Descriptor> kept_open;
  size_t cells = 0;
  // The kernel may have mapped it, so nothing may be punched out of it.
  bool handed_out = false;
  // All of its source has been seen to be in it.
  bool is_whole = false;
};

// The unit of space: one chunk, or several tiny files that share blocks. Whoever shares it keeps it in place.
struct Cell {
  std::shared_ptr<ChunkFile> file;
  uint64_t offset = 0;
  uint32_t space = 0;
  uint32_t filled = 0;
  uint32_t slot = 0;
  Use use = Use::kCopy;
  std::vector<ChunkKey> keys;
};

// Where the chunks on one tier lie. Not thread-safe.
class Shelf {
 public:
  struct Spot {
    std::shared_ptr<Cell> cell;
    uint32_t offset = 0;
  };

  Shelf(Tier& own_tier, size_t own_number) : tier(own_tier), number(own_number) {}

  // The space that a chunk needs in a new cell.
  static uint64_t space_for(uint64_t source_size, uint64_t length);
  // In a cell that is there already, if it is tiny and one has room.
  std::optional<Spot> squeeze_in(ChunkKey key, uint64_t source_size, Use use);
  // In a new cell, whose space must have been reserved.
  Spot allot(ChunkKey key, uint64_t source_size, Use use);
  std::shared_ptr<Cell> add(Cell cell);
  void remove(Cell& cell);
  void change_use(Cell& cell, Use use);

  [[nodiscard]] bool has_file_of(SourceKey source) const { return files_.contains(source); }
  [[nodiscard]] const std::vector<std::shared_ptr<Cell>>& cells(Use use) const;
  [[nodiscard]] uint64_t bytes(Use use) const { return use == Use::kHome ? home_.bytes : copies_.bytes; }
  [[nodiscard]] static bool is_pinned(const std::shared_ptr<Cell>& cell) { return cell.use_count() > 1; }
  [[nodiscard]] const std::shared_ptr<Cell>& share(const Cell& cell) const {
    return cells(cell.use)[cell.slot];
  }
  // Each call gives another, far from the last, until it has given all. There must be one.
  const std::shared_ptr<Cell>& next_sample(Use use);
  // Saves opening a segment for each read, as far as descriptors can be spared.
  void keep_open(ChunkFile& file, std::shared_ptr<const Descriptor> descriptor);

  Tier& tier;
  // Among the node's tiers.
  const size_t number;
  // Its last write did not work.
  bool is_failing = false;

 private:
  struct Section {
    std::vector<std::shared_ptr<Cell>> cells;
    uint64_t bytes = 0;
    uint64_t samples = 0;
    Cell* filling = nullptr;
  };

  Section& section(Use use) { return use == Use::kHome ? home_ : copies_; }
  void list(const std::shared_ptr<Cell>& cell);
  std::shared_ptr<Cell> unlist(Cell& cell);

  Section home_;
  Section copies_;
  std::unordered_map<SourceKey, std::shared_ptr<ChunkFile>> files_;
  std::shared_ptr<ChunkFile> segment_;
  uint64_t segment_end_ = 0;
  size_t open_segments_ = 0;
};

}  // namespace cistern
