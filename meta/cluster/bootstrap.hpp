#pragma once

#include <map>

#include "meta/cluster/cluster.hpp"
#include "meta/cluster/job_directory.hpp"
#include "meta/cluster/rejoiner.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::meta {

// How a daemon comes to be a member. It claims its rank in the job directory, and then, whichever works
// first: is taken in by a running job; resumes a dead one whose journal it holds; or founds one with all
// other ranks.
class Bootstrap {
 public:
  Bootstrap(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, Rejoiner& rejoiner);

  // Returns with an epoch adopted. `cancelled` ends the wait early.
  Async<> attend(RecoveryInfo recovery_info, Duration timeout, const bool& cancelled);

  // How many nodes were waiting when this one last asked.
  [[nodiscard]] uint32_t arrived() const { return arrived_; }

  // Why a daemon that was started so can't be a member.
  [[nodiscard]] Result<> check(const Member& member, const JobConfig& config) const;

 private:
  struct Arrival {
    Member member;
    Instant heard;
    bool has_birth_times;
  };

  Async<> claim_rank(Instant deadline);
  Async<> wait_for_all(RecoveryInfo recovery_info, Duration timeout, const bool& cancelled);
  Async<Joined> report(Duration timeout);
  Task<> note_missing(const Joined& joined);
  [[nodiscard]] Failure explain_timeout(Duration timeout) const;
  Async<> call_back(const Member& member);
  [[nodiscard]] Joined roll_call() const;
  Async<> found();
  Task<> fetch_first_epoch(Address source);
  Async<Joined> on_join(const Join& join);
  Async<Epoch> on_fetch(const FetchEpoch& request);
  Async<Member> on_identify(const Identify& request);

  Cluster& cluster_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  Rejoiner& rejoiner_;
  const JobConfig& config_;
  std::map<uint32_t, Arrival> arrivals_;
  // All who wait are told the same, and finding it out takes as long as they are many.
  Joined last_roll_call_;
  Instant next_roll_call_;

  // For the message after a timeout: who has not come, and what has failed between the nodes.
  std::string absence_ = "rank 0 never arrived";
  std::optional<Error> network_failure_;
  size_t failed_call_backs_ = 0;
  uint32_t arrived_ = 1;
  bool job_is_running_ = false;
  bool founding_ = false;
};

}  // namespace cistern::meta
