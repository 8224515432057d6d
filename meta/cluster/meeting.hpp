#pragma once

#include <map>

#include "meta/cluster/cluster.hpp"
#include "meta/cluster/job_directory.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

// What a starting daemon has of the job whose epochs are in the job directory.
struct Heritage {
  // It may hold some of that job's data, and so takes part in no other.
  bool bound = false;
  // It has a whole journal of that job, with this last record.
  bool has_journal = false;
  uint64_t last_seq = 0;
};

// How a daemon comes to be a member. It claims its rank in the job directory, and then, whichever works
// first: is taken in by a running job; resumes a dead one whose journal it holds; or founds one with all
// other ranks.
class Meeting {
 public:
  Meeting(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, Charter charter);

  // Returns with an epoch adopted. `cancelled` ends the wait early.
  Async<> attend(Heritage heritage, Duration timeout, const bool& cancelled);

  // How many nodes were waiting when this one last asked.
  [[nodiscard]] uint32_t arrived() const { return arrived_; }

  // For a node that has been excluded: asks once to be taken in again. EPERM if it never will be.
  Async<> ask_to_return();

  // For messages: which nodes have the journal.
  [[nodiscard]] static std::string describe_holders(const Epoch& epoch);

  // Why a daemon that was started so can't be a member.
  [[nodiscard]] Result<> check(const Member& member, const Charter& charter) const;

  // A daemon has asked to be taken in, so the one that had its cache is dead.
  void note_restart(const Member& member);
  [[nodiscard]] bool has_restarted(const Member& member) const;

 private:
  struct Arrival {
    Member member;
    Instant heard;
    bool has_birth_times;
  };

  // meeting.cpp
  Async<> claim_rank(Instant deadline);
  Async<> wait_for_all(Heritage heritage, Duration timeout, const bool& cancelled);
  Async<Joined> report(Duration timeout);
  Task<> note_missing(const Joined& joined);
  [[nodiscard]] Failure explain_timeout(Duration timeout) const;
  Async<> call_back(const Member& member);
  [[nodiscard]] std::vector<uint32_t> missing() const;
  Async<> found();
  Async<Joined> on_join(const Join& join);
  Async<Member> on_identify(const Identify& request);

  // resumption.cpp
  Async<bool> ask_holders(Epoch epoch);
  Async<> return_to(Epoch epoch, Heritage heritage);
  [[nodiscard]] bool may_resume(const Epoch& epoch) const;
  [[nodiscard]] Epoch resumed(const Epoch& epoch, uint64_t last_seq) const;

  Cluster& cluster_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  Charter charter_;
  std::map<uint32_t, Arrival> arrivals_;
  std::map<uint64_t, Member> restarted_;  // by cache
  // When a holder of the journal was last heard, or this daemon started.
  Instant holder_heard_;
  // For the message after a timeout: who has not come, and what has failed between the nodes.
  std::string absence_ = "rank 0 never arrived";
  std::optional<Error> network_failure_;
  size_t failed_call_backs_ = 0;
  uint32_t arrived_ = 1;
  bool job_is_running_ = false;
  bool founding_ = false;
};

}  // namespace cistern
