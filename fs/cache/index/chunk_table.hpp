#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <unordered_set>

#include "fs/cache/index/held_chunks.hpp"
#include "fs/cache/index/shelf.hpp"
#include "fs/cache/policy/admission.hpp"
#include "fs/cache/policy/read_plan.hpp"

namespace cistern {

// A chunk that is on its way here.
struct IncomingChunk {
  ChunkKey key;
  Origin origin;
  Use use = Use::kCopy;
  Motive motive;

  [[nodiscard]] uint64_t length() const { return chunk_length(origin.size, key.index); }
};

struct CachedChunk {
  enum class State : uint8_t { kWriting, kUnverified, kReady };

  Cell* cell = nullptr;
  uint32_t offset = 0;
  State state = State::kWriting;
  uint64_t checksum = 0;
  Origin origin;
  Usage usage;
};

// All that the chunk index's lock guards: which chunks are here, where they lie, and how they have been read.
class ChunkTable {
 public:
  using Chunks = std::unordered_map<ChunkKey, CachedChunk, ChunkKeyHash>;

  ChunkTable(Tiers& tiers, uint64_t capacity);

  // Null if it is on no tier.
  [[nodiscard]] const CachedChunk* find(ChunkKey key) const;
  CachedChunk* find(ChunkKey key);
  [[nodiscard]] const CachedChunk* first_chunk_of(Label label) const;
  [[nodiscard]] const Chunks& all() const { return chunks_; }

  void add(ChunkKey key, const CachedChunk& chunk);
  // With all its chunks.
  void remove(Cell& cell);
  void forget(ChunkKey key, std::shared_ptr<Cell> cell);
  void note_hit(ChunkKey key, CachedChunk& chunk);
  void update(CachedChunk& chunk, const IncomingChunk& arrival);

  [[nodiscard]] std::vector<std::shared_ptr<Cell>> cells_tied_to(const Cell& cell) const;
  [[nodiscard]] std::vector<Shelf*> shelves_for(SourceKey source);

  std::deque<Shelf> shelves;
  HeldChunks held;
  Admission admission;
  ReadPlan plan;
  uint64_t plan_spares_before = 0;
  // Chunks that were read on a slow tier.
  std::unordered_set<ChunkKey, ChunkKeyHash> rising;
  uint64_t changes = 0;

 private:
  Chunks chunks_;
  boost::unordered_flat_map<Label, SourceKey> by_label_;
};

}  // namespace cistern
