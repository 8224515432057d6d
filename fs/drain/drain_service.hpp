#pragma once

#include "fs/drain/drain_reporter.hpp"
#include "fs/drain/stall/orphans.hpp"

namespace cistern {

// Answers those who wait for the drain or ask about it, and notes what they demand.
class DrainService {
 public:
  DrainService(Term& term, const Ledger& ledger, DrainProgress& progress, DrainDemands& demands,
               BurstPlanner& planner, const Sweeper& sweeper, const DrainReporter& reporter,
               const ReplicaMap& replicas, Orphans& orphans, Pacer& pacer);

 private:
  [[nodiscard]] bool is_done(const AwaitDrain& request, Seq upto) const;
  void note_wishes(const AwaitDrain& request, FileTime since);
  Async<DrainState> on_await(const AwaitDrain& request);
  Async<> on_writing(const Writing& report);
  Async<Drained> on_check(const CheckDrained& request);

  Cluster& cluster_;
  Term& term_;
  const Ledger& ledger_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  BurstPlanner& planner_;
  const Sweeper& sweeper_;
  const DrainReporter& reporter_;
  const ReplicaMap& replicas_;
  Orphans& orphans_;
  Pacer& pacer_;
};

}  // namespace cistern
