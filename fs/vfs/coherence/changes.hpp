#pragma once

#include "fs/vfs/inode/inode_table.hpp"
#include "fs/vfs/inode/permissions.hpp"
#include "fs/vfs/inode/settings.hpp"
#include "meta/journal/submitter.hpp"
#include "meta/shard/names.hpp"

namespace cistern {

// This node's side of the journal: sends its changes to the sequencer, and makes its inodes and its kernel
// forget what other nodes have changed.
class Changes final : public RecallSink {
 public:
  Changes(Cluster& cluster, InodeTable& inodes, Kernel& kernel, BlockingPool& invalidators, const User& user,
          const Settings& settings);

  // Returns once every node sees the change, with the objects that it touched.
  Async<Changed> submit(Change change);
  // Adds what the sequencer may not know yet: the objects that the job has not touched, and further names of
  // linked files.
  static void add_known(Change& change, const Chain& chain);
  static void add_known(Change& change, const Entry& entry);

  Task<> recalled(const Effect& effect, bool own) override;

 private:
  Task<> forget_name(const Place& place);
  Task<> forget_everything();

  Cluster& cluster_;
  Submitter submitter_;
  InodeTable& inodes_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
  const User& user_;
  const Settings& settings_;
  // Directories that the kernel keeps locked while this node's own changes are under way.
  std::multiset<FileId> held_;
  Signal changed_;
};

}  // namespace cistern
