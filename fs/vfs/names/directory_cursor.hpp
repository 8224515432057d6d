#pragma once

#include "fs/vfs/names/namespace_ops.hpp"

namespace cistern::fs {

// One reading of a directory. It resumes after the last name given, so names that are added or removed
// meanwhile make it neither skip nor repeat any other.
class DirectoryCursor {
 public:
  DirectoryCursor(NamespaceOps& tree, Ledger& ledger, InodePtr directory, uint64_t handle)
      : tree_(tree), ledger_(ledger), directory_(std::move(directory)), handle_(handle) {}

  // Goes on where an earlier daemon was.
  void inherit(const CursorNote& known, Ledger::Note note);
  // Before the kernel is given those names of the listing.
  void note_given(const Listing& listing, uint64_t from, uint64_t to);

  // From any thread. If this reading is served from names that the kernel knows already, returns all of them.
  std::shared_ptr<const Listing> try_read(bool from_start);
  // Else, on the loop: up to `limit` entries, after the first `position`.
  Async<std::vector<Entry>> read(uint64_t position, size_t limit);

 private:
  void write_note(CursorNote note, uint64_t first);

  NamespaceOps& tree_;
  Ledger& ledger_;
  InodePtr directory_;
  uint64_t handle_;
  // The kernel reads an open directory in one call at a time.
  Ledger::Note note_;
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
  DirectoryCursors(NamespaceOps& tree, Ledger& ledger);

  // Makes it at its first use.
  std::shared_ptr<DirectoryCursor> at(uint64_t handle, const InodePtr& directory);
  void release(uint64_t handle);

 private:
  struct Table {
    std::unordered_map<uint64_t, std::shared_ptr<DirectoryCursor>> cursors;
    std::map<uint64_t, std::pair<CursorNote, Ledger::Note>> inherited;
  };
  NamespaceOps& tree_;
  Ledger& ledger_;
  Synchronized<Table> table_;
};

}  // namespace cistern::fs
