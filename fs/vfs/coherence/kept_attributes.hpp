#pragma once

#include <map>

#include "fs/vfs/coherence/revalidator.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Lets the kernel keep the attributes of a dataset's files from one epoch to the next, which saves a request
// for each sample. A `stat` then no longer has their directory checked, so this does that while the directory
// is in use. Once it is not, the kernel is made to forget them.
class KeptAttributes {
 public:
  KeptAttributes(Loop& loop, InodeTable& inodes, Revalidator& revalidator, Kernel& kernel,
                 BlockingPool& invalidators, const Settings& settings)
      : loop_(loop),
        inodes_(inodes),
        revalidator_(revalidator),
        kernel_(kernel),
        invalidators_(invalidators),
        settings_(settings) {}

  // From any thread, without the inode's lock, and before the attributes are read. Returns how long they may
  // be kept; nothing for any other file.
  Duration grant(const Inode& file);

 private:
  struct Kept {
    InodePtr directory;
    std::vector<FuseIno> files;
    // How many were left when it was last pruned.
    size_t pruned_size = 0;
  };
  struct Table {
    std::map<FuseIno, Kept> by_directory;
    bool is_watched = false;
  };

  Task<> watch();
  Async<> renew_or_revoke(InodePtr directory);
  void prune(FuseIno directory);

  Loop& loop_;
  InodeTable& inodes_;
  Revalidator& revalidator_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
  const Settings& settings_;
  Synchronized<Table> table_;
};

}  // namespace cistern::fs
