#pragma once

#include "fs/drain/burst_runner.hpp"
#include "fs/drain/conflict/observer.hpp"
#include "fs/drain/stall/salvage.hpp"

namespace cistern {

// `--give-up`: salvages what it can, drops the other records, and makes the mount show what the store has.
class GiveUp {
 public:
  GiveUp(Term& term, Sequencer& sequencer, const Ledger& ledger, DrainProgress& progress,
         DrainDemands& demands, const BurstPlanner& planner, BurstRunner& runner, BurstLog& log,
         Staging& staging, Publisher& publisher, Observer& observer, Rescue& rescue, Salvage& salvage)
      : cluster_(term.cluster()),
        term_(term),
        sequencer_(sequencer),
        ledger_(ledger),
        progress_(progress),
        demands_(demands),
        planner_(planner),
        runner_(runner),
        log_(log),
        staging_(staging),
        publisher_(publisher),
        observer_(observer),
        rescue_(rescue),
        salvage_(salvage) {}

  // In the phase kGivingUp. After an error it may be called again.
  Async<> run();

 private:
  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  const Ledger& ledger_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  const BurstPlanner& planner_;
  BurstRunner& runner_;
  BurstLog& log_;
  Staging& staging_;
  Publisher& publisher_;
  Observer& observer_;
  Rescue& rescue_;
  Salvage& salvage_;
};

}  // namespace cistern
