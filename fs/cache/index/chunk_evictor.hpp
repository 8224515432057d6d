#pragma once

#include "fs/cache/index/chunk_table.hpp"

namespace cistern {

// Finds what is least worth keeping on a tier, by sampling. It is made for a moment, under the table's lock.
class ChunkEvictor {
 public:
  explicit ChunkEvictor(ChunkTable& table) : table_(table) {}

  [[nodiscard]] Claim claim_of(const IncomingChunk& arrival) const;
  [[nodiscard]] Standing standing_of(const Cell& cell) const;
  [[nodiscard]] static bool is_in_use(const std::shared_ptr<Cell>& cell);

  Cell* find_weakest(Shelf& shelf, Use use, size_t samples, uint64_t stale_before = 0);
  // Null if the newcomer displaces nothing there.
  Cell* find_victim(Shelf& shelf, const Claim& claim);
  void discard(Cell& cell);
  // Discards the weakest, whatever it is worth. Returns false if all are in use.
  bool evict(Shelf& shelf, Use use);

 private:
  ChunkTable& table_;
};

}  // namespace cistern
