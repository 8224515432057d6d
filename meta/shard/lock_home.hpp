#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/shard/lock_table.hpp"

namespace cistern {

// Grants the locks on the files whose home this node is. Each node remembers its own, so in a new epoch the
// table is gathered from them.
class LockHome {
 public:
  explicit LockHome(Cluster& cluster);

 private:
  Async<> enter(uint64_t file);
  Async<> gather();
  Async<LockAnswer> on_set(const SetLock& request);

  Cluster& cluster_;
  LockTable table_;
  uint64_t table_epoch_ = 1;
  Semaphore gathering_;
  Signal changed_;
};

}  // namespace cistern
