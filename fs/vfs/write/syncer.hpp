#pragma once

#include "fs/vfs/write/committer.hpp"

namespace cistern::fs {

// `fsync`: confirms the file, syncs its bytes, and waits for as much of the job as --fsync says.
class Syncer {
 public:
  Syncer(Cluster& cluster, Committer& committer, Buffer& buffer, BlockingPool& disk, const Settings& settings)
      : cluster_(cluster), committer_(committer), buffer_(buffer), disk_(disk), settings_(settings) {}

  // A directory has no handle.
  Async<> sync(InodePtr inode, HandlePtr handle);

 private:
  Async<bool> await_copies(FileId file);
  // Up to the last change of `origin`, or else of the job.
  Async<> drain_for_sync(std::optional<Rank> origin);

  Cluster& cluster_;
  Committer& committer_;
  Buffer& buffer_;
  BlockingPool& disk_;
  const Settings& settings_;
};

}  // namespace cistern::fs
