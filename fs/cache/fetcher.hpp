#pragma once

#include "fs/backing/locator.hpp"
#include "fs/cache/cache.pb.h"
#include "fs/cache/chunk_index.hpp"

namespace cistern {

// Brings in chunks that this node lacks. Only a chunk's home reads it from the backing store, once for all
// who wait; other nodes ask the home, and go to the store themselves only if it fails them.
class Fetcher {
 public:
  // Reads a chunk from the node that wrote it.
  using FromWriter = std::function<Async<Bytes>(uint64_t offset, uint64_t length)>;

  Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers, BlockingPool& disk);

  // `from_writer`, if there is one, is tried first.
  Async<Slice> get(const Source& source, uint64_t index, const FromWriter& from_writer);

  // Past all caches.
  Async<Bytes> read_backing(const Source& source, uint64_t index);

  [[nodiscard]] uint64_t peer_bytes() const { return peer_bytes_; }
  [[nodiscard]] uint64_t backing_bytes() const { return backing_bytes_; }

 private:
  // Chunks on their way from one kind of place. Each kind has its own limit, so a hung store stalls no peer.
  struct Route {
    struct Flight {
      Signal landed;
      std::optional<Result<Bytes>> bytes;
    };
    Semaphore width;
    std::map<ChunkKey, std::shared_ptr<Flight>> flights;
  };

  Async<Slice> fetch_once(Route& route, const Source& source, uint64_t index, Use use,
                          std::function<Async<Bytes>()> fetch);
  Async<Slice> from_backing(const Source& source, uint64_t index);

  Async<Bytes> ask_home(const Source& source, uint64_t index);
  Result<Bytes> count_from_peer(Result<Bytes> bytes, uint64_t expected);
  Task<> keep(ChunkKey key, uint64_t source_size, Bytes bytes, Use use, Semaphore::Permit permit);
  Async<Bytes> on_fetch(const FetchChunk& request);

  Cluster& cluster_;
  ChunkIndex& index_;
  Locator& locator_;
  BufferPool& buffers_;
  BlockingPool& disk_;

  Route from_writers_;
  Route from_homes_;
  Route from_backing_;
  bool expiring_ = false;
  bool disk_failed_ = false;
  uint64_t peer_bytes_ = 0;
  uint64_t backing_bytes_ = 0;
};

}  // namespace cistern
