#pragma once

#include "fs/cache/index/chunk_index.hpp"

namespace cistern::fs {

// Chooses a tier for a chunk, makes room there, and writes it. Thread-safe; all but the first block.
class ChunkWriter {
 public:
  explicit ChunkWriter(ChunkIndex& index) : table_(index.table()), tiers_(index.tiers()) {}

  [[nodiscard]] bool has_free_space_for(const IncomingChunk& incoming) const;
  // Whether `store` would be likely to take it. It may evict what is of a lower use.
  bool has_room_for(const IncomingChunk& incoming);
  // Returns whether it is on a disk now.
  Result<bool> write(const IncomingChunk& incoming, const Bytes& bytes);

  // On a tier where its space has been reserved.
  Result<bool> put(const IncomingChunk& incoming, Usage usage, const Bytes& bytes, TierAllocator& allocator);
  // In a slot that has just been given to it. It lets go of the lock meanwhile.
  static Result<bool> write(const IncomingChunk& incoming, Usage usage, const Bytes& bytes,
                            TierAllocator::SlotRef position, Locked<ChunkTable>& table);

 private:
  TierAllocator* make_room(const IncomingChunk& incoming, const std::vector<TierAllocator*>& allocators);

  Synchronized<ChunkTable>& table_;
  Tiers& tiers_;
};

}  // namespace cistern::fs
