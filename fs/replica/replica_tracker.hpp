#pragma once

#include "fs/replica/replica.pb.h"
#include "fs/replica/replica_map.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// Has the holders of undrained data sync it and let go of it, and tells other nodes where it is.
class ReplicaTracker {
 public:
  ReplicaTracker(Term& term, Sequencer& sequencer, ReplicaMap& map);

  // Has the holders sync them, as far as they can.
  Task<> sync(std::vector<Holding> holdings);
  // Has all holders sync all that is undrained. Returns whether so many have each record on their disks.
  Task<bool> sync_copies(size_t copies);
  // These have drained or been given up. Has their holders let go of them, and returns the spills to delete.
  Task<std::vector<BlobId>> release(Records records, bool drop_blobs);

 private:
  Async<ReplicaLocations> on_find(const LocateReplicas& request);
  Async<CopyState> on_await(const AwaitCopies& request);

  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  ReplicaMap& map_;
};

}  // namespace cistern::fs
