#pragma once

#include "fs/drain/drain.hpp"
#include "meta/cluster/job_directory.hpp"

namespace cistern {

// How nodes leave a running job. The sequencer hands their roles over and starts an epoch without them.
class Succession {
 public:
  Succession(Cluster& cluster, Sequencer& sequencer, Replication& replication, Drain& drain,
             JobDirectory& directory, BlockingPool& pool);

  // For a node that has drained. The last one removes the job directory.
  Async<> leave();

 private:
  Async<> change_epoch(const Epoch& next);
  Task<> announce(const Epoch& next);
  Async<> on_leave(const Leave& request);

  Cluster& cluster_;
  Sequencer& sequencer_;
  Replication& replication_;
  Drain& drain_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  Semaphore turn_;
  std::set<Rank> leavers_;
};

}  // namespace cistern
