#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/cluster/job_directory.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::meta {

// What a starting daemon has of the job whose epochs are in the job directory.
struct RecoveryInfo {
  // It may hold some of that job's data, and so takes part in no other.
  bool bound = false;
  // It has a whole journal of that job, with this last record.
  bool has_journal = false;
  uint64_t last_seq = 0;
};

// How a daemon gets into a job that has had epochs already: a holder of the journal takes it in, or it
// resumes the job itself.
class Rejoiner {
 public:
  Rejoiner(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, JobConfig config)
      : cluster_(cluster), directory_(directory), pool_(pool), config_(std::move(config)) {}

  void begin_waiting() { holder_heard_ = Clock::now(); }
  // One attempt. Returns whether a holder of the journal is at work.
  Async<bool> return_to(Epoch epoch, RecoveryInfo recovery_info);
  // For a node that has been excluded: asks once to be taken in again. EPERM if it never will be.
  Async<> ask_to_return();

  // A daemon has asked to be taken in, so the one that had its cache is dead.
  void note_restart(const Member& member);
  [[nodiscard]] bool has_restarted(const Member& member) const;

  [[nodiscard]] const JobConfig& config() const { return config_; }

 private:
  Async<bool> ask_holders(Epoch epoch);
  [[nodiscard]] bool may_resume(const Epoch& epoch) const;
  [[nodiscard]] Epoch resumed(const Epoch& epoch, uint64_t last_seq) const;

  Cluster& cluster_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  JobConfig config_;
  std::map<uint64_t, Member> restarted_;  // by cache
  // When a holder of the journal was last heard, or this daemon began to wait.
  Instant holder_heard_;
};

// For messages: which nodes have the journal.
std::string describe_holders(const Epoch& epoch);

}  // namespace cistern::meta
