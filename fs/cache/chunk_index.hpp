#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "fs/cache/chunk.hpp"
#include "fs/store/store.hpp"
#include "transport/runtime/time.hpp"

namespace cistern {

// The chunks that this node holds: one sparse file for each source. Thread-safe.
//
// Epochs are shuffled, so evicting the least recently used would evict what is needed next. A full cache
// keeps what it has; only data of a higher use displaces a chunk.
class ChunkIndex {
 public:
  explicit ChunkIndex(Store& store);

  std::optional<Slice> find(ChunkKey key);
  [[nodiscard]] bool contains(ChunkKey key) const;

  // The file of a source that is here whole, for the kernel to read by itself.
  std::shared_ptr<const Descriptor> hand_out(SourceKey source);

  // Keeps a chunk in memory for a while, so that small reads of it cost one fetch even if it is never stored.
  void hold(ChunkKey key, Bytes bytes);
  // A reader has reached the chunk's end, so once it is on the disk it need not be held.
  void passed(ChunkKey key);
  // Drops held chunks that have gone unread. Returns whether any are left.
  bool expire_held();
  // Writes a chunk to the disk if there is room for its use. Blocks.
  Result<> store(ChunkKey key, uint64_t source_size, const Bytes& bytes, Use use);

  [[nodiscard]] uint64_t bytes(Use use) const;
  [[nodiscard]] uint64_t bytes_of(SourceKey source) const;

 private:
  struct Chunk {
    Use use;
    size_t size;
    bool written = false;
  };
  struct File {
    File(Store& store, std::string name) : stored(store, std::move(name)) {}
    StoredFile stored;
    uint64_t missing = 0;
    bool handed_out = false;
    // Whoever shares a chunk keeps it from being evicted.
    std::map<uint64_t, std::shared_ptr<Chunk>> chunks;
  };
  struct Held {
    Bytes bytes;
    Instant used;
    bool passed = false;
  };
  struct Queue {
    std::deque<ChunkKey> keys;  // oldest first; some may be gone
    uint64_t bytes = 0;
  };

  [[nodiscard]] std::shared_ptr<Chunk> chunk_at(ChunkKey key) const;
  bool evict(Use use);
  bool discard(ChunkKey key);
  void drop_held(std::map<ChunkKey, Held>::iterator held);
  Queue& queue(Use use) { return use == Use::kHome ? home_ : copies_; }

  Store& store_;
  mutable std::mutex mutex_;
  std::unordered_map<SourceKey, File> files_;
  Queue home_;
  Queue copies_;
  std::map<ChunkKey, Held> held_;
  uint64_t held_bytes_ = 0;
};

}  // namespace cistern
