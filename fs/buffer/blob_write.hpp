#pragma once

#include "fs/buffer/block_checksummer.hpp"
#include "fs/buffer/buffer.hpp"

namespace cistern::fs {

// The part of one write that touches the disk, and so is done without the inode's lock. DirtyExtents lends it
// all that it needs meanwhile.
struct BlobWrite {
  // ENOSPC if no disk has room. If only the blob's own has none, it goes on in a new blob on another.
  Result<> run(Buffer& buffer, std::string_view data);

  uint64_t offset = 0;
  std::shared_ptr<Blob> blob;
  // Null unless it may be kept.
  std::shared_ptr<const UniqueFd> descriptor;
  BlockChecksummer checksummer;
  // The blocks of the disk that it touches, and how much of them the blob has yet to be charged for.
  Extent blocks;
  uint64_t unreserved = 0;
  // If it has gone into a pack, all but `offset` is as it was.
  bool may_pack = false;
  std::optional<Buffer::PackedRange> packed;
  // It has got as far as that.
  bool has_reserved = false;
  bool has_begun = false;
};

}  // namespace cistern::fs
