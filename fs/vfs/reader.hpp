#pragma once

#include "fs/buffer/retriever.hpp"
#include "fs/cache/fetcher.hpp"
#include "fs/vfs/freshness.hpp"

namespace cistern {

using Slices = std::vector<Slice>;

// Reads a file's present version: its pieces from the blobs that hold them, and the rest from its base.
class Reader {
 public:
  Reader(Loop& loop, InodeTable& inodes, Freshness& freshness, Buffer& buffer, Retriever& retriever,
         ChunkIndex& index, Fetcher& fetcher);

  // From any thread. Empty unless all of it is on this node. Starts read-ahead either way.
  std::optional<Slices> read_here(Handle& handle, uint64_t offset, size_t size);
  // ESTALE if the file has been replaced outside the job since programs got some of it.
  Async<Slices> read(InodePtr inode, uint64_t offset, size_t size);

  // A local file that has exactly the inode's bytes, if there is one. The inode's lock must be held.
  std::optional<Slice> whole_file(const Inode& inode);

  [[nodiscard]] uint64_t local_bytes() const { return local_bytes_; }

 private:
  // A part of a read that lies in one chunk of one source, or in a hole.
  struct Part {
    enum class Kind { kZeros, kBase, kPiece } kind;
    SourceKey key{};
    // The source, as a range of the file.
    Piece source;
    uint64_t offset = 0;
    uint64_t size = 0;

    [[nodiscard]] ChunkKey chunk() const { return {key, (offset - source.offset) / kChunkSize}; }
    [[nodiscard]] bool ends_chunk() const { return (offset + size - source.offset) % kChunkSize == 0; }
    [[nodiscard]] Slice within(const Slice& chunk) const {
      return chunk.part((offset - source.offset) % kChunkSize, size);
    }
  };

  static std::vector<Part> parts_of(const Inode& inode, uint64_t from, uint64_t to);
  [[nodiscard]] bool in_buffer(const Piece& piece) const;
  std::optional<Slice> find_here(const Part& part);
  void read_ahead(const InodePtr& inode, const std::vector<Part>& parts);
  Async<Slice> fetch(const Inode& inode, const Part& part);

  Loop& loop_;
  InodeTable& inodes_;
  Freshness& freshness_;
  Buffer& buffer_;
  Retriever& retriever_;
  ChunkIndex& index_;
  Fetcher& fetcher_;
  std::atomic<uint64_t> local_bytes_ = 0;
};

}  // namespace cistern
