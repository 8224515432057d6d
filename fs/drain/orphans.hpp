#pragma once

#include "fs/drain/custody.hpp"
#include "fs/drain/store_tree.hpp"

namespace cistern {

// Decides about the files that a lost daemon had open.
class Orphans {
 public:
  Orphans(Cluster& cluster, Sequencer& sequencer, Ledger& ledger, Custody& custody, const StoreTree& tree)
      : cluster_(cluster), sequencer_(sequencer), ledger_(ledger), custody_(custody), tree_(tree) {}

  // A version whose `close` may have returned counts as closed, since a marker may follow it. So do appends.
  Result<> confirm_closed();

  // Once a rank has a new daemon, what the last one was in the middle of writing is undone: a file goes back
  // to its last closed version, and one that had none is removed. Returns the spills to delete.
  Async<std::vector<BlobId>> undo_unfinished();

 private:
  [[nodiscard]] bool has_version(FileId file) const;
  Async<> remove(Entry file);

  Cluster& cluster_;
  Sequencer& sequencer_;
  Ledger& ledger_;
  Custody& custody_;
  const StoreTree& tree_;
};

}  // namespace cistern
