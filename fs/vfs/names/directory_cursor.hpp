#pragma once

#include "fs/vfs/names/namespace_ops.hpp"

namespace cistern::fs {

// One reading of a directory. It resumes after the last name given, so names that are added or removed
// meanwhile make it neither skip nor repeat any other.
class DirectoryCursor {
 public:
  DirectoryCursor(NamespaceOps& tree, InodePtr directory) : tree_(tree), directory_(std::move(directory)) {}

  // From any thread. If this reading is served from names that the kernel knows already, returns all of them.
  std::shared_ptr<const Listing> try_read(bool from_start);
  // Else, on the loop: up to `limit` entries, after the first `position`.
  Async<std::vector<Entry>> read(uint64_t position, size_t limit);

 private:
  NamespaceOps& tree_;
  InodePtr directory_;
  Synchronized<std::shared_ptr<const Listing>> listing_;
  Instant began_;
  // The kernel may take only part of a reply, and `seekdir` goes back further. These are the names before
  // position `first_` and those after it.
  uint64_t first_ = 0;
  std::deque<std::string> names_{""};
};

// The directories that are open. Thread-safe.
class DirectoryCursors {
 public:
  uint64_t open(NamespaceOps& tree, InodePtr directory);
  [[nodiscard]] std::shared_ptr<DirectoryCursor> at(uint64_t handle) const;
  void release(uint64_t handle);

 private:
  struct Table {
    std::unordered_map<uint64_t, std::shared_ptr<DirectoryCursor>> cursors;
    uint64_t last_handle = 0;
  };
  Synchronized<Table> table_;
};

}  // namespace cistern::fs
