#pragma once

#include "fs/vfs/inode/inode.hpp"

namespace cistern::fs {

// The inode of a file, in a fifth of the memory, while nothing uses it.
class PackedInode {
 public:
  PackedInode() = default;

  //  Empty if it has state that this could not keep.
  static std::optional<PackedInode> of(const InodeState& inode);
  static PackedInode placeholder(Entry entry);
  void outdate_name();
  [[nodiscard]] InodePtr wake(FuseIno ino, FileId id) const;

 private:
  static std::optional<PackedInode> pack(const InodeState& inode);

  // A `PackedState`, then the entry and the stored attributes, serialised.
  std::unique_ptr<char[]> bytes_;
};

}  // namespace cistern::fs
