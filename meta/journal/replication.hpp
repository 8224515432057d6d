#pragma once

#include <set>

#include "meta/cluster/cluster.hpp"
#include "meta/journal/ledger.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

// Keeps the follower's ledger equal to the sequencer's. Both ends.
class Replication {
 public:
  Replication(Cluster& cluster, Ledger& ledger, BlockingPool& disk);

  // Makes the follower of the current epoch the only one. It holds the journal already.
  void follow_epoch();
  // Copies the whole ledger to `rank`, unless it has it, and keeps that copy current.
  Async<> add_follower(Rank rank);
  // Returns once all rows written so far are in every follower's log; with `sync`, on all disks. Callers that
  // wait at the same time share a message. A follower that fails is dropped.
  Async<> flush(bool sync);

 private:
  Task<> send_unreplicated(bool sync);
  Async<> on_batch(const Batch& batch);

  Cluster& cluster_;
  Ledger& ledger_;
  BlockingPool& disk_;
  Semaphore turn_;
  std::set<Rank> followers_;
};

}  // namespace cistern
