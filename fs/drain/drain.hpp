#pragma once

#include "fs/drain/burst_runner.hpp"
#include "fs/drain/give_up.hpp"
#include "fs/drain/writer_recovery.hpp"
#include "fs/replica/replica_scheduler.hpp"
#include "meta/cluster/membership.hpp"
#include "meta/sequencer/reconfigurer.hpp"

namespace cistern::fs {

// The job's drain, as a loop over the phases of DrainProgress: cut a burst, plan it, and have it run; between
// bursts, upload ahead and sweep. Whatever fails is retried, and holds back all behind it. A new sequencer
// goes on where the last one was.
class Drain final : public SequencerHooks {
 public:
  Drain(Term& term, Sequencer& sequencer, const Journal& journal, DrainProgress& progress,
        DrainDemands& demands, BurstPlanner& planner, BurstRunner& runner, StallHandler& stalls,
        GiveUp& give_up, Sweeper& sweeper, const ReplicaMap& replicas, ReplicaScheduler& scheduler,
        PublishLog& log, Staging& staging, UploadDispatcher& dispatcher, StaleUploads& stale,
        WriterRecovery& writer_recovery, Pacer& pacer, DrainInterval& interval);

  Result<> may_leave(Rank rank) override;
  // Returns when no burst is half published and no hidden file is left.
  Async<> suspend() override;
  void resume() override;

 private:
  Task<> run();
  // One round.
  Task<> advance();
  Task<> run_burst(Seq cut, const LossReport& losses);
  Task<> let_logs_through();
  Task<> settle(Seq cut);
  // For an error between two bursts.
  Task<> stall(Error error, FileTime attempted);
  Task<> give_up();

  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  const Journal& journal_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  BurstPlanner& planner_;
  BurstRunner& runner_;
  StallHandler& stalls_;
  GiveUp& give_up_;
  Sweeper& sweeper_;
  const ReplicaMap& replicas_;
  ReplicaScheduler& scheduler_;
  PublishLog& log_;
  Staging& staging_;
  UploadDispatcher& dispatcher_;
  StaleUploads& stale_;
  WriterRecovery& writer_recovery_;
  Pacer& pacer_;
  DrainInterval& interval_;
  // When logs are next let past the interval, and the last record that they have been looked for in.
  Instant logs_due_;
  Seq logs_seen_ = 0;
};

}  // namespace cistern::fs
