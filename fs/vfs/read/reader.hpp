#pragma once

#include "fs/cache/fetch/chunk_request.hpp"
#include "fs/cache/fetch/fetcher.hpp"
#include "fs/cache/policy/fill_trigger.hpp"
#include "fs/replica/replica_reader.hpp"
#include "fs/vfs/coherence/revalidator.hpp"
#include "fs/vfs/read/chunk_range.hpp"
#include "fs/vfs/read/disk_read_ahead.hpp"
#include "fs/vfs/read/originals.hpp"

namespace cistern::fs {

using Slices = std::vector<Slice>;

// Reads a file's present version: its extents from the blobs that hold them, and the rest from its base.
class Reader {
 public:
  Reader(Loop& loop, InodeTable& inodes, Revalidator& revalidator, Buffer& buffer,
         ReplicaReader& replica_reader, ChunkIndex& index, Fetcher& fetcher, Originals& originals,
         DiskReadAhead& disk_read_ahead, BlockingPool& disk, const Settings& settings, bool fills);

  // From any thread. Empty unless all of it is on this node. Starts read-ahead either way.
  std::optional<Slices> try_read(Handle& handle, uint64_t offset, size_t size);
  // ESTALE if the file has been rewritten outside the job since programs got some of it.
  Async<Slices> read(InodePtr inode, uint64_t offset, size_t size);

  // For the cache's policies. The second takes the inode's lock.
  void note_open(Handle& handle, InodeState& inode);
  void note_close(const Inode& inode);
  void note_last_close(const InodeState& inode);

  // For reading with no program waiting.
  static Source source_of(AncestorChain file, const ChunkRange& part);
  Async<Slice> fetch_chunk(const Source& source, const ChunkRange& part, FetchReason reason);
  [[nodiscard]] bool in_buffer(const Extent& extent) const;
  // One in which programs keep missing small files. Tell `watch` when it has been dealt with.
  Task<AncestorChain> next_busy_folder();
  [[nodiscard]] FillTrigger& watch() { return watch_; }

  [[nodiscard]] uint64_t local_bytes() const { return local_bytes_; }
  // By the kernel, wherever they have come from.
  [[nodiscard]] uint64_t asked_bytes() const { return asked_bytes_; }
  // For whoever hands the bytes over, since only that touches the disk.
  [[nodiscard]] TimeHistogram& local_times() { return local_times_; }

 private:
  void note_served(const ChunkRange& part, const Slice& slice);
  void note_read(Handle& handle, const ChunkRange& part);
  std::optional<Slice> try_find(const ChunkRange& part);
  std::optional<Slice> try_verify(const Inode& inode, const ChunkRange& part);
  void read_ahead(const InodePtr& inode, const std::vector<ChunkRange>& parts);
  // What is only read ahead is left out, with EAGAIN, unless its whole chunk is worth fetching.
  Async<Slice> fetch(const Inode& inode, const ChunkRange& part, bool is_ahead);
  ChunkRequest want_for(const Source& source, const ChunkRange& part, FetchReason reason);
  Async<Bytes> read_written(const Source& source, Extent wanted);

  Loop& loop_;
  InodeTable& inodes_;
  Revalidator& revalidator_;
  Buffer& buffer_;
  ReplicaReader& replica_reader_;
  ChunkIndex& index_;
  Fetcher& fetcher_;
  Originals& originals_;
  DiskReadAhead& disk_read_ahead_;
  BlockingPool& disk_;
  const Settings& settings_;
  FillTrigger watch_;
  std::deque<AncestorChain> busy_folders_;
  AsyncCondVar folder_became_busy_;
  std::atomic<uint64_t> local_bytes_ = 0;
  std::atomic<uint64_t> asked_bytes_ = 0;
  TimeHistogram local_times_;
};

}  // namespace cistern::fs
