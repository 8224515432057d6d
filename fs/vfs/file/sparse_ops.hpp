#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/vfs/write/writer.hpp"

namespace cistern::fs {

// Finds and makes the holes of sparse files. Used on the loop.
class SparseOps {
 public:
  SparseOps(InodeTable& inodes, Revalidator& revalidator, Writer& writer, Locator& locator, Kernel& kernel,
            BlockingPool& invalidators);

  // SEEK_DATA, or else SEEK_HOLE.
  Async<uint64_t> seek(InodePtr inode, uint64_t offset, bool data);
  // `mode` is that of fallocate.
  Async<> allocate(HandlePtr handle, int mode, uint64_t offset, uint64_t length);

 private:
  Async<std::optional<uint64_t>> seek_in_base(const Inode& inode, uint64_t offset, bool data);

  InodeTable& inodes_;
  Revalidator& revalidator_;
  Writer& writer_;
  Locator& locator_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
};

}  // namespace cistern::fs
