#pragma once

#include "fs/vfs/files.hpp"
#include "fs/vfs/tree.hpp"

namespace cistern {

// What the kernel's requests are translated into.
struct Vfs {
  InodeTable& inodes;
  Tree& tree;
  Files& files;
  Reader& reader;
  Writer& writer;
  Locator& locator;
};

}  // namespace cistern
