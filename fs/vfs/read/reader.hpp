#pragma once

#include "fs/cache/fetch/chunk_request.hpp"
#include "fs/cache/fetch/fetcher.hpp"
#include "fs/cache/policy/folder_watch.hpp"
#include "fs/replica/retriever.hpp"
#include "fs/vfs/coherence/freshness.hpp"
#include "fs/vfs/read/originals.hpp"
#include "fs/vfs/read/parts.hpp"

namespace cistern {

using Slices = std::vector<Slice>;

// Reads a file's present version: its pieces from the blobs that hold them, and the rest from its base.
class Reader {
 public:
  Reader(Loop& loop, InodeTable& inodes, Freshness& freshness, Buffer& buffer, Retriever& retriever,
         ChunkIndex& index, Fetcher& fetcher, Originals& originals, bool fills);

  // From any thread. Empty unless all of it is on this node. Starts read-ahead either way.
  std::optional<Slices> read_here(Handle& handle, uint64_t offset, size_t size);
  // ESTALE if the file has been rewritten outside the job since programs got some of it.
  Async<Slices> read(InodePtr inode, uint64_t offset, size_t size);

  // A local file that has exactly the inode's base, or null.
  std::shared_ptr<const Descriptor> whole_file(const InodeState& inode);

  // For the cache's policies. The second takes the inode's lock.
  void note_open(Handle& handle, InodeState& inode);
  void note_close(const Inode& inode);

  // For reading with no program waiting.
  static Source source_of(Chain file, const Part& part);
  Async<Slice> fetch_chunk(const Source& source, const Part& part, Motive motive);
  [[nodiscard]] bool in_buffer(const Piece& piece) const;
  // One in which programs keep missing small files. Tell `watch` when it has been dealt with.
  Task<Chain> next_busy_folder();
  [[nodiscard]] FolderWatch& watch() { return watch_; }

  [[nodiscard]] uint64_t local_bytes() const { return local_bytes_; }
  // For whoever hands the bytes over, since only that touches the disk.
  [[nodiscard]] TimeHistogram& local_times() { return local_times_; }

 private:
  void note_served(const Part& part, const Slice& slice);
  void note_read(Handle& handle, const Part& part);
  std::optional<Slice> find_here(const Part& part);
  void read_ahead(const InodePtr& inode, const std::vector<Part>& parts);
  // What is only read ahead is left out, with EAGAIN, unless its whole chunk is worth fetching.
  Async<Slice> fetch(const Inode& inode, const Part& part, bool is_ahead);
  ChunkRequest want_for(const Source& source, const Part& part, Motive motive);
  Async<Bytes> read_written(const Source& source, Piece wanted);

  Loop& loop_;
  InodeTable& inodes_;
  Freshness& freshness_;
  Buffer& buffer_;
  Retriever& retriever_;
  ChunkIndex& index_;
  Fetcher& fetcher_;
  Originals& originals_;
  FolderWatch watch_;
  std::deque<Chain> busy_folders_;
  Signal folder_became_busy_;
  std::atomic<uint64_t> local_bytes_ = 0;
  TimeHistogram local_times_;
};

}  // namespace cistern
