#pragma once

#include "fs/replica/replica.pb.h"
#include "fs/replica/replica_map.hpp"
#include "fs/replica/replica_tracker.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// The job's part of an `fsync`. The drain keeps the journal's order, so a synced
// file gets to the store after a power cut only if all data before it has outlasted that too, on whichever
// node.
class SyncBarrier {
 public:
  SyncBarrier(Term& term, Sequencer& sequencer, Journal& journal, ReplicaMap& replicas,
              ReplicaTracker& tracker);

 private:
  Async<JobSynced> on_sync(const SyncJob& request);
  // Returns whether all that any member holds of the records up to `upto` is on a disk.
  Async<bool> sync_data(Seq upto);

  Term& term_;
  Sequencer& sequencer_;
  Journal& journal_;
  ReplicaMap& replicas_;
  ReplicaTracker& tracker_;
  // Callers that wait meanwhile share the next round of messages, and note their positions in order.
  Semaphore turn_;
};

}  // namespace cistern::fs
