#pragma once

#include <list>
#include <unordered_map>

#include "fs/buffer/buffer.pb.h"
#include "fs/store/store.hpp"
#include "meta/cluster/cluster.hpp"
#include "meta/journal/layout.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

struct Blob;

// An open file's hold on a blob. It takes effect only when the file is deleted, since until then what has
// drained can be read from the backing store.
struct BlobPin {
  std::shared_ptr<Blob> kept;
};

// Written bytes of one file, at their offsets in it. What has been frozen never changes.
struct Blob {
  Blob(Store& store, BlobId blob_id) : id(blob_id), file(store, fmt::format("blob-{:016x}", raw(blob_id))) {}
  const BlobId id;
  StoredFile file;
  // Under the buffer's lock.
  std::weak_ptr<BlobPin> pin;
};
using Blobs = std::vector<std::shared_ptr<Blob>>;

// Numbers this node's freezes.
enum class Freeze : uint64_t {};

// This node's blobs. A blob lives while anything needs it: a writer, an undrained version, a deleted file
// that is open, or, until the space is wanted, the hope that a drained file will be read again. Thread-safe,
// but for coroutines.
class Buffer {
 public:
  Buffer(Cluster& cluster, Store& store, BufferPool& buffers, BlockingPool& disk);

  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] Rank rank() const { return cluster_.self(); }

  std::shared_ptr<Blob> make_blob();
  [[nodiscard]] std::shared_ptr<Blob> find(BlobId id) const;
  [[nodiscard]] std::shared_ptr<BlobPin> pin(BlobId id);
  // ENOENT if the blob has gone.
  [[nodiscard]] Result<Slice> slice(const Piece& piece) const;
  // At most kBulkSize bytes, from any node. ENOENT if they have drained and gone.
  Async<Bytes> read(const Piece& piece);

  // Makes them durable. Blocks.
  [[nodiscard]] Result<> sync(const Blobs& blobs) const;

  // Keeps `blobs` until the drain retires the freeze.
  Freeze freeze(const Blobs& blobs, uint64_t bytes);
  void retire(Freeze freeze);
  void count_unfrozen(int64_t bytes) { unfrozen_bytes_ += bytes; }
  [[nodiscard]] uint64_t undrained_bytes() const;

 private:
  struct Undrained {
    Blobs blobs;
    uint64_t bytes;
  };
  using Kept = std::list<std::shared_ptr<Blob>>;

  bool evict();
  void drop(BlobId id);
  Async<Bytes> on_read(const ReadExtent& request);
  Async<> on_retire(const Retire& request);

  Cluster& cluster_;
  Store& store_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  std::atomic<int64_t> unfrozen_bytes_ = 0;
  mutable std::mutex mutex_;
  std::unordered_map<BlobId, std::weak_ptr<Blob>> blobs_;
  size_t next_sweep_ = 0;
  std::map<Freeze, Undrained> undrained_;
  uint64_t freezes_ = 0;
  Kept kept_;  // oldest first
  std::unordered_map<BlobId, Kept::iterator> kept_at_;
};

}  // namespace cistern
