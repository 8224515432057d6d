#pragma once

#include "fs/drain/conflict/conflict_check.hpp"
#include "fs/drain/plan/look_ahead.hpp"
#include "fs/drain/publish/publisher.hpp"
#include "fs/drain/stall/stall_handler.hpp"
#include "fs/drain/state/drain_manifest.hpp"
#include "fs/drain/state/sweeper.hpp"

namespace cistern::fs {

// Takes one burst from its uploads to the end of its records: upload, check, publish, retire.
class BurstRunner {
 public:
  BurstRunner(Term& term, Sequencer& sequencer, Journal& journal, Replication& replication,
              DrainProgress& progress, const DrainDemands& demands, BurstPlanner& planner,
              StallHandler& stalls, Sweeper& sweeper, const ReplicaMap& replicas, ReplicaTracker& tracker,
              PublishLog& log, BackingTree& tree, Staging& staging, OpenUnlinkedFiles& unlinked_files,
              ConflictCheck& check, Publisher& publisher, Rescue& rescue, Pacer& pacer,
              DrainManifest& manifest)
      : term_(term),
        sequencer_(sequencer),
        journal_(journal),
        replication_(replication),
        progress_(progress),
        demands_(demands),
        planner_(planner),
        stalls_(stalls),
        sweeper_(sweeper),
        replicas_(replicas),
        tracker_(tracker),
        log_(log),
        tree_(tree),
        staging_(staging),
        unlinked_files_(unlinked_files),
        check_(check),
        publisher_(publisher),
        rescue_(rescue),
        pacer_(pacer),
        manifest_(manifest) {}

  // An error means that nothing of it was published. Once its first step is, errors are retried.
  Async<> run(Plan burst, Seq cut);
  // The burst in `progress`; with `repeats`, one that was begun earlier. It is still there afterwards if the
  // term has ended, or the drain must give up.
  Task<> publish(bool repeats);
  // Ends records that have been `published`, or else given up.
  Async<> retire(std::vector<Seq> records, bool published);

  // Between bursts: starts the uploads that the next will need.
  Task<> upload_ahead(const LossReport& losses);
  void forget_uploads_ahead() { look_ahead_ = {}; }
  // Lets appends to logs past a stall, since they are what tells the user that something is wrong.
  // With `may_make`, new logs and their directories go too.
  Task<> drain_logs(bool may_make);

 private:
  [[nodiscard]] bool is_pending(const Plan& burst) const;
  Async<> await_uploads(const Plan& burst, bool are_logs);
  Async<> upload_what_fits(Plan& burst, Seq& cut);
  Task<> rebase(const Plan& burst);

  Term& term_;
  Sequencer& sequencer_;
  Journal& journal_;
  Replication& replication_;
  DrainProgress& progress_;
  const DrainDemands& demands_;
  BurstPlanner& planner_;
  StallHandler& stalls_;
  Sweeper& sweeper_;
  const ReplicaMap& replicas_;
  ReplicaTracker& tracker_;
  PublishLog& log_;
  BackingTree& tree_;
  Staging& staging_;
  OpenUnlinkedFiles& unlinked_files_;
  ConflictCheck& check_;
  Publisher& publisher_;
  Rescue& rescue_;
  Pacer& pacer_;
  DrainManifest& manifest_;
  Instant next_look_ahead_;
  LookAhead look_ahead_;
};

}  // namespace cistern::fs
