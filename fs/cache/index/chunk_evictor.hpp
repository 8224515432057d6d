#pragma once

#include "fs/cache/index/chunk_table.hpp"

namespace cistern::fs {

// Finds what is least worth keeping on a tier, by sampling. It is made for a moment, under the table's lock.
class ChunkEvictor {
 public:
  explicit ChunkEvictor(ChunkTable& table) : table_(table) {}

  [[nodiscard]] AdmissionRequest request_of(const IncomingChunk& incoming) const;
  [[nodiscard]] RetentionScore score_of(const ChunkSlot& slot) const;
  [[nodiscard]] static bool is_in_use(const std::shared_ptr<ChunkSlot>& slot);

  ChunkSlot* find_weakest(TierAllocator& allocator, EvictionClass use, size_t samples,
                          uint64_t stale_before = 0);
  // Null if the newcomer displaces nothing there.
  ChunkSlot* find_victim(TierAllocator& allocator, const AdmissionRequest& request);
  void discard(ChunkSlot& slot);
  // Discards the weakest, whatever it is worth. Returns false if all are in use.
  bool evict(TierAllocator& allocator, EvictionClass use);

 private:
  ChunkTable& table_;
};

}  // namespace cistern::fs
