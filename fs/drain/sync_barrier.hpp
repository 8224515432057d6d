#pragma once

#include "fs/drain/custody.hpp"

namespace cistern {

// On the sequencer's node: the job's part of an `fsync`. The drain keeps the journal's order, so a synced
// file gets to the store after a power cut only if all data before it has outlasted that too, on whichever
// node.
class SyncBarrier {
 public:
  SyncBarrier(Cluster& cluster, Sequencer& sequencer, Ledger& ledger, Custody& custody);

 private:
  Async<JobSynced> on_sync(const SyncJob& request);
  // Returns whether all that any member holds of the records up to `upto` is on a disk.
  Async<bool> sync_data(Seq upto);

  Cluster& cluster_;
  Sequencer& sequencer_;
  Ledger& ledger_;
  Custody& custody_;
  // Callers that wait meanwhile share the next round of messages.
  Semaphore turn_;
};

}  // namespace cistern
