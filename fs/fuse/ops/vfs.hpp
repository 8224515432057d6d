#pragma once

#include "fs/vfs/file/extended_attributes.hpp"
#include "fs/vfs/file/files.hpp"
#include "fs/vfs/file/holes.hpp"
#include "fs/vfs/names/tree.hpp"
#include "fs/vfs/write/syncer.hpp"

namespace cistern {

// What the kernel's requests are translated into.
struct Vfs {
  const Settings& settings;
  InodeTable& inodes;
  Tree& tree;
  Attributes& attributes;
  ExtendedAttributes& xattrs;
  Files& files;
  Reader& reader;
  Writer& writer;
  Committer& committer;
  Syncer& syncer;
  Holes& holes;
  Locks& locks;
  Locator& locator;
};

}  // namespace cistern
