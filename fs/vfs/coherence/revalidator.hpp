#pragma once

#include "fs/vfs/inode/inode_table.hpp"
#include "fs/vfs/inode/settings.hpp"
#include "meta/shard/directory_client.hpp"

namespace cistern::fs {

// Keeps inodes current when they are used: with what other nodes have changed or are writing, and, from time
// to time, with the backing store.
class Revalidator {
 public:
  Revalidator(Cluster& cluster, InodeTable& inodes, DirectoryClient& names, const Settings& settings);

  // From any thread, without the inode's lock. Counts a use, and returns how long it will be until the next
  // check; nothing if one is due.
  Duration visit(Inode& inode);
  // How long it will be until the file itself is checked, if it is one of a dataset that is read every epoch.
  // Else nothing.
  [[nodiscard]] Duration time_to_check_sample(const Inode& file, const Inode& directory) const;
  // Whether other nodes may have changed it without a word.
  [[nodiscard]] bool may_be_outdated(const InodeState& inode) const;

  // Does whatever those two call for. ESTALE if the object has gone, and is not open.
  Async<> update(InodePtr inode);
  // Has its names compared with the backing store, if that is due.
  Task<> check_names(InodePtr directory);
  // Asks the home of its last known name, or, if it has lost that, the sequencer.
  Async<> refresh(InodePtr inode);
  // The same, and has the backing store asked, however long that takes.
  Async<> recheck(InodePtr inode);
  // Has the other nodes that are writing the file journal what they have. Returns whether it has changed.
  Async<bool> ask_writers(const Entry& file);
  // The same, and takes the result in.
  Async<> pull(InodePtr inode);

 private:
  enum class StoreCheck { kNone, kBrief, kForced };

  [[nodiscard]] FileTime own_due(const InodeState& inode, const Inode* directory, FileTime now);
  Task<> check_if_due(InodePtr inode);
  Task<> check(InodePtr inode);
  Async<> fetch(InodePtr inode, StoreCheck store_check);

  Cluster& cluster_;
  InodeTable& inodes_;
  DirectoryClient& names_;
  const Settings& settings_;
  Synchronized<Allowance> polls_;
  // Nanoseconds for which callers wait for checks. Beyond that these run in the background.
  Allowance waiting_;
  size_t background_checks_ = 0;
};

}  // namespace cistern::fs
