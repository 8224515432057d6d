#pragma once

#include <map>

#include "meta/cluster/cluster.hpp"
#include "meta/cluster/job_directory.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

// How a job's first epoch comes about: each node claims its rank in the job directory and reports to rank 0.
class Meeting {
 public:
  Meeting(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, uint32_t nodes, uint64_t backing);

  // Returns with the first epoch adopted, or with nothing left behind. `cancelled` ends the wait early.
  Async<> attend(Duration timeout, const bool& cancelled);

 private:
  struct Arrival {
    Address address;
    Instant heard;
  };

  Async<> claim_rank();
  Async<> wait_for_all(Duration timeout, const bool& cancelled);
  Async<Joined> report();
  [[nodiscard]] std::vector<uint32_t> missing() const;
  Async<> form();
  Async<Joined> on_join(const Join& join);
  Async<Member> on_identify(const Identify& request);

  Cluster& cluster_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  Join self_;
  std::map<uint32_t, Arrival> arrivals_;
  bool forming_ = false;
};

}  // namespace cistern
