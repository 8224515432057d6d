#pragma once

#include "fs/vfs/file/handle_table.hpp"
#include "fs/vfs/file/processes.hpp"

namespace cistern::fs {

// Handles for a read-only mount, whose kernel has been told to send no OPEN and no RELEASE. Then a small file
// that it has in memory costs no request at all.
//
// A handle begins with the first read or lock that does come, and ends once /proc no longer shows the file
// open in that process. Thread-safe, and its calls block.
class ImplicitHandles {
 public:
  ImplicitHandles(Loop& loop, HandleTable& files, const Locks& locks, BlockingPool& pool, Ledger& ledger)
      : loop_(loop), files_(files), locks_(locks), pool_(pool), ledger_(ledger) {}

  Result<HandlePtr> for_reading(const InodePtr& inode, pid_t thread);
  // The same, whatever the file's size.
  Result<HandlePtr> for_following(const InodePtr& inode, pid_t thread) {
    return keep(inode, thread, Use::kReading, thread);
  }
  // `owner` is the kernel's: of a process, or for `flock` of an open file.
  Result<HandlePtr> for_locking(const InodePtr& inode, pid_t thread, uint64_t owner, bool is_flock);
  void release_closed();
  // One that has a lock from an earlier daemon.
  void inherit(HandlePtr handle, const HandleNote::Implicit& known);

 private:
  enum class Use { kReading, kRanges, kFlock };
  using Key = std::tuple<FuseIno, Use, uint64_t>;
  struct Kept {
    HandlePtr handle;
    pid_t process = 0;
    // A shell, which has the `flock` command lock a descriptor of its own.
    pid_t sharer = 0;
    // Grows with each use.
    uint64_t used = 0;
  };
  struct Table {
    std::map<Key, Kept> kept;
    uint64_t uses = 0;
    bool is_watched = false;
  };

  Result<HandlePtr> keep(const InodePtr& inode, pid_t thread, Use use, uint64_t owner);
  void write_note(const Kept& kept, Use use, uint64_t owner);
  Task<> watch();

  Loop& loop_;
  HandleTable& files_;
  const Locks& locks_;
  BlockingPool& pool_;
  Ledger& ledger_;
  Synchronized<Table> table_;
};

}  // namespace cistern::fs
