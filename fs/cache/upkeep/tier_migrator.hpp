#pragma once

#include "fs/cache/index/chunk_writer.hpp"

namespace cistern::fs {

// Moves the chunks that are read most to the fastest tier, and others down to make room.
class TierMigrator {
 public:
  explicit TierMigrator(ChunkIndex& index) : table_(index.table()), writer_(index) {}

  // Moves some. Returns whether more are waiting. Blocks.
  bool promote(BufferPool& buffers);

 private:
  // A chunk on its way to another tier.
  struct MigratingChunk {
    IncomingChunk incoming;
    Usage usage;
    Bytes bytes;
  };

  std::vector<MigratingChunk> take_off(std::shared_ptr<ChunkSlot> slot, BufferPool& buffers);
  void settle(const MigratingChunk& migrant, unsigned level);
  static std::optional<std::vector<std::shared_ptr<ChunkSlot>>> find_rivals(const Locked<ChunkTable>& table,
                                                                            const ChunkSlot& riser,
                                                                            uint64_t space);
  void promote(ChunkKey key, BufferPool& buffers);

  Synchronized<ChunkTable>& table_;
  ChunkWriter writer_;
};

}  // namespace cistern::fs
