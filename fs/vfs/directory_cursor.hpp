#pragma once

#include "fs/vfs/tree.hpp"

namespace cistern {

// One reading of a directory. It resumes after the last name given, so names that are added or removed
// meanwhile make it neither skip nor repeat any other. Used on the loop.
class DirectoryCursor {
 public:
  DirectoryCursor(Tree& tree, InodePtr directory) : tree_(tree), directory_(std::move(directory)) {}

  // Up to `limit` entries, after the first `position`.
  Async<std::vector<Entry>> read(uint64_t position, size_t limit);

 private:
  Tree& tree_;
  InodePtr directory_;
  // The kernel may take only part of a reply, and `seekdir` goes back further. These are the names before
  // position `first_` and those after it.
  uint64_t first_ = 0;
  std::deque<std::string> names_{""};
};

}  // namespace cistern
