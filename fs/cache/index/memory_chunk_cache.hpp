#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "fs/cache/policy/chunk.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Chunks in memory for a while, so that small reads of one cost one fetch even if it is never stored. Not
// thread-safe.
class MemoryChunkCache {
 public:
  explicit MemoryChunkCache(uint64_t most_bytes) : most_bytes_(most_bytes) {}

  std::optional<Bytes> find(ChunkKey key);
  // Whether it is here, and no reader has reached its end.
  [[nodiscard]] bool is_unfinished(ChunkKey key) const;
  [[nodiscard]] bool contains(ChunkKey key) const { return places_.contains(key); }

  // One that was fetched `early` waits longer for its reader.
  void put(ChunkKey key, Bytes bytes, bool early);
  void note_finished(ChunkKey key);
  void drop(ChunkKey key);
  // Drops those that have gone unread. Returns whether any are left.
  bool expire();

 private:
  struct Held {
    ChunkKey key;
    Bytes bytes;
    Instant until;
    bool finished = false;
  };

  std::list<Held> held_;  // the least recently used first
  std::unordered_map<ChunkKey, std::list<Held>::iterator, ChunkKeyHash> places_;
  uint64_t most_bytes_;
  uint64_t bytes_ = 0;
};

}  // namespace cistern::fs
