#pragma once

#include "fs/ledger/notes.pb.h"
#include "fs/vfs/inode/inode.hpp"

namespace cistern::fs {

// The inode of a file, in a fifth of the memory, while nothing uses it. It leaves out what its note in the
// ledger has, so it must be woken with the note that it was packed with.
class PackedInode {
 public:
  PackedInode() = default;

  static bool can_keep(const InodeState& inode);
  // Of one that it can keep. Empty if that is too large.
  static std::optional<PackedInode> of(const InodeState& inode, const InodeNote& noted);
  static PackedInode placeholder(Entry entry, const InodeNote& noted);
  void outdate_name();
  [[nodiscard]] InodePtr wake(FuseIno ino, FileId id, const InodeNote& noted) const;

 private:
  // A `PackedState`, then the entry and the stored attributes, serialised.
  std::unique_ptr<char[]> bytes_;
};

}  // namespace cistern::fs
