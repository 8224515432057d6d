#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/lock/lock_table.hpp"

namespace cistern::meta {

// Grants the locks on the files whose home this node is. Each node remembers its own, so in a new epoch the
// table is gathered from them.
class LockServer {
 public:
  explicit LockServer(Cluster& cluster);

 private:
  // What a node has been told, by the numbers of its requests.
  struct Answers {
    uint64_t first_awaited = 0;
    std::map<uint64_t, LockAnswer> given;
  };

  Async<> enter(uint64_t file);
  Async<> gather();
  Async<LockAnswer> on_set(const SetLock& request);

  Cluster& cluster_;
  LockTable table_;
  std::map<uint32_t, Answers> answers_;
  uint64_t table_epoch_ = 1;
  Semaphore gathering_;
  AsyncCondVar changed_;
};

}  // namespace cistern::meta
