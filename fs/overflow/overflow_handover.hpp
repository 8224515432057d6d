#pragma once

#include "fs/replica/replica_scheduler.hpp"
#include "fs/replica/replica_tracker.hpp"

namespace cistern::fs {

// Gets other nodes to hold the undrained data of a node whose disk is full, in its stead.
class OverflowHandover {
 public:
  OverflowHandover(Term& term, const Journal& journal, ReplicaMap& map, ReplicaScheduler& scheduler,
                   ReplicaTracker& tracker);

 private:
  [[nodiscard]] bool may_move(Seq seq, uint32_t copies) const;
  Async<HandOver> on_hand_over(const HandOver& request);

  Cluster& cluster_;
  Term& term_;
  const Journal& journal_;
  ReplicaMap& map_;
  ReplicaScheduler& scheduler_;
  ReplicaTracker& tracker_;
};

}  // namespace cistern::fs
