#pragma once

#include "fs/vfs/extended_attributes.hpp"
#include "fs/vfs/files.hpp"
#include "fs/vfs/holes.hpp"
#include "fs/vfs/syncer.hpp"
#include "fs/vfs/tree.hpp"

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
