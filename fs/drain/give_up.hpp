#pragma once

#include "fs/drain/burst_runner.hpp"
#include "fs/drain/conflict/external_change_detector.hpp"
#include "fs/drain/stall/salvage.hpp"

namespace cistern::fs {

// `--give-up`: salvages what it can, drops the other records, and makes the mount show what the store has.
class GiveUp {
 public:
  GiveUp(Term& term, Sequencer& sequencer, const Journal& journal, DrainProgress& progress,
         DrainDemands& demands, const BurstPlanner& planner, BurstRunner& runner, PublishLog& log,
         Staging& staging, Publisher& publisher, ExternalChangeDetector& detector, Rescue& rescue,
         Salvage& salvage)
      : cluster_(term.cluster()),
        term_(term),
        sequencer_(sequencer),
        journal_(journal),
        progress_(progress),
        demands_(demands),
        planner_(planner),
        runner_(runner),
        log_(log),
        staging_(staging),
        publisher_(publisher),
        detector_(detector),
        rescue_(rescue),
        salvage_(salvage) {}

  // In the phase kGivingUp. After an error it may be called again.
  Async<> run();

 private:
  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  const Journal& journal_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  const BurstPlanner& planner_;
  BurstRunner& runner_;
  PublishLog& log_;
  Staging& staging_;
  Publisher& publisher_;
  ExternalChangeDetector& detector_;
  Rescue& rescue_;
  Salvage& salvage_;
};

}  // namespace cistern::fs
