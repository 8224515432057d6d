#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <unordered_set>

#include "fs/cache/index/memory_chunk_cache.hpp"
#include "fs/cache/index/tier_allocator.hpp"
#include "fs/cache/policy/admission.hpp"
#include "fs/cache/policy/read_plan.hpp"

namespace cistern::fs {

// A chunk that is on its way here.
struct IncomingChunk {
  ChunkKey key;
  Origin origin;
  EvictionClass use = EvictionClass::kCopy;
  FetchReason reason;

  [[nodiscard]] uint64_t length() const { return chunk_length(origin.size, key.index); }
};

struct CachedChunk {
  enum class State : uint8_t { kWriting, kUnverified, kReady };

  ChunkSlot* slot = nullptr;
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

  ChunkTable(Tiers& tiers, uint64_t capacity, uint64_t memory);

  // Null if it is on no tier.
  [[nodiscard]] const CachedChunk* find(ChunkKey key) const;
  CachedChunk* find(ChunkKey key);
  [[nodiscard]] const CachedChunk* first_chunk_of(PathHash path_hash) const;
  [[nodiscard]] const Chunks& all() const { return chunks_; }

  void add(ChunkKey key, const CachedChunk& chunk);
  // With all its chunks.
  void remove(ChunkSlot& slot);
  void forget(ChunkKey key, std::shared_ptr<ChunkSlot> slot);
  void note_hit(ChunkKey key, CachedChunk& chunk);
  void update(CachedChunk& chunk, const IncomingChunk& incoming);

  [[nodiscard]] std::vector<std::shared_ptr<ChunkSlot>> slots_tied_to(const ChunkSlot& slot) const;
  [[nodiscard]] std::vector<TierAllocator*> allocators_for(SourceKey source);

  std::deque<TierAllocator> allocators;
  MemoryChunkCache held;
  Admission admission;
  ReadPlan plan;
  uint64_t plan_spares_before = 0;
  // Chunks that were read on a slow tier.
  std::unordered_set<ChunkKey, ChunkKeyHash> rising;
  uint64_t changes = 0;

 private:
  // Lets a set of chunks be searched by their path, in half a map's memory.
  struct ByPath {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)

    static PathHash path_in(PathHash path_hash) { return path_hash; }
    static PathHash path_in(const CachedChunk* chunk) { return chunk->origin.path_hash; }
    size_t operator()(const auto& key) const { return raw(path_in(key)); }
    bool operator()(const auto& one, const auto& other) const { return path_in(one) == path_in(other); }
  };

  void index_path(const CachedChunk& first);
  void unindex_path(const CachedChunk& chunk);

  Chunks chunks_;
  // The first chunk of the file that has had each path last.
  boost::unordered_flat_set<const CachedChunk*, ByPath, ByPath> by_path_;
};

}  // namespace cistern::fs
