#pragma once

#include "fs/vfs/inode/inode_table.hpp"
#include "fs/vfs/inode/permissions.hpp"
#include "fs/vfs/inode/settings.hpp"
#include "meta/journal/journal_client.hpp"
#include "meta/shard/directory_client.hpp"

namespace cistern::fs {

// This node's side of the journal: sends its changes to the sequencer, and makes its inodes and its kernel
// forget what other nodes have changed.
class MutationClient final : public RecallSink {
 public:
  MutationClient(Cluster& cluster, InodeTable& inodes, Kernel& kernel, BlockingPool& invalidators,
                 const User& user, const Settings& settings);

  // Returns once every node sees the change, with the objects that it touched.
  Async<Changed> submit(Change change);
  Async<> confirm(Seq seq) { return journal_.confirm(seq); }
  // Adds what the sequencer may not know yet: the objects that the job has not touched, and further names of
  // linked files.
  static void add_known(Change& change, const AncestorChain& chain);
  static void add_known(Change& change, const Entry& entry);

  Task<> recalled(const Effect& effect, bool own) override;

 private:
  Task<> forget_name(const DentryKey& place);
  Task<> forget_everything();

  Cluster& cluster_;
  JournalClient journal_;
  InodeTable& inodes_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
  const User& user_;
  const Settings& settings_;
  // Directories that the kernel keeps locked while this node's own changes are under way.
  std::multiset<FileId> held_;
  AsyncCondVar changed_;
};

}  // namespace cistern::fs
