#pragma once

#include <list>
#include <mutex>

#include "fs/cache/index/chunk_index.hpp"
#include "fs/vfs/read/chunk_range.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Reads cached chunks from the local disk ahead of the programs that go through them. The kernel asks for 128
// KiB at a time, which leaves a disk idle. These reads pass the page cache by, so that it has the bytes once,
// as the mount's, and not as the cache's file too. Thread-safe.
class DiskReadAhead {
 public:
  DiskReadAhead(ChunkIndex& index, BlockingPool& pool, size_t most_chunks)
      : index_(index), pool_(pool), most_chunks_(most_chunks), buffers_(most_chunks) {}

  // Does nothing unless the chunk is on a disk, and most of what was read ahead has been used.
  void begin(const ChunkRange& part);
  // Waits for a read that has begun. Empty if there is none, or it has failed.
  std::optional<Slice> take(const ChunkRange& part);
  // For when its file has been closed.
  void forget(SourceKey source);

 private:
  struct Read {
    // By a disk thread, or by a reader who comes first.
    std::once_flag once;
    std::optional<Bytes> bytes;
  };
  struct Chunk {
    ChunkKey key;
    // Null once all is taken. The key stays, so that a reader just before it does not have it read again.
    std::shared_ptr<Read> read;
    uint64_t untaken = 0;
  };
  struct Window {
    std::list<Chunk> chunks;  // the least recently used first
    // How much may be read. Taking a byte pays for a little more than that.
    uint64_t credit = 0;
  };

  void carry_out(ChunkKey key, Read& read);

  ChunkIndex& index_;
  BlockingPool& pool_;
  const size_t most_chunks_;
  BufferPool buffers_;
  Synchronized<Window> window_{std::in_place, Window{.credit = most_chunks_ * kChunkSize}};
};

}  // namespace cistern::fs
