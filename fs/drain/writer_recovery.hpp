#pragma once

#include "fs/drain/state/sweeper.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/replica/replica_tracker.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// Decides about the files that a lost daemon had open.
class WriterRecovery {
 public:
  WriterRecovery(Term& term, Sequencer& sequencer, Journal& journal, ReplicaTracker& tracker,
                 const BackingTree& tree, StaleUploads& stale, Sweeper& sweeper);

  // A version whose `close` may have returned counts as closed, since a marker may follow it. So do appends.
  Result<> confirm_closed();
  // Until all that died before the present epoch have been seen to.
  Task<> await_settled(Duration timeout);

 private:
  Task<> watch_members();
  // Once a rank has a new daemon, what the last one was in the middle of writing is undone: a file goes back
  // to its last closed version, and one that had none is removed. Returns the spills to delete.
  Async<std::vector<BlobId>> undo_unfinished();
  [[nodiscard]] bool has_version(FileId file) const;
  Async<> remove(Entry file);

  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  Journal& journal_;
  ReplicaTracker& tracker_;
  const BackingTree& tree_;
  StaleUploads& stale_;
  Sweeper& sweeper_;
  uint64_t settled_epoch_ = 0;
  AsyncCondVar settled_;
};

}  // namespace cistern::fs
