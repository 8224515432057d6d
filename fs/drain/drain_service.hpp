#pragma once

#include "fs/drain/drain_reporter.hpp"
#include "fs/drain/writer_recovery.hpp"

namespace cistern::fs {

// Answers those who wait for the drain or ask about it, and notes what they demand.
class DrainService {
 public:
  DrainService(Term& term, const Journal& journal, DrainProgress& progress, DrainDemands& demands,
               BurstPlanner& planner, const Sweeper& sweeper, const DrainReporter& reporter,
               const ReplicaMap& replicas, WriterRecovery& writer_recovery, Pacer& pacer);

 private:
  [[nodiscard]] bool is_done(const AwaitDrain& request, Seq upto) const;
  void note_wishes(const AwaitDrain& request, FileTime since);
  Async<DrainStatus> on_await(const AwaitDrain& request);
  Async<> on_writing(const Writing& report);
  Async<Drained> on_check(const CheckDrained& request);

  Cluster& cluster_;
  Term& term_;
  const Journal& journal_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  BurstPlanner& planner_;
  const Sweeper& sweeper_;
  const DrainReporter& reporter_;
  const ReplicaMap& replicas_;
  WriterRecovery& writer_recovery_;
  Pacer& pacer_;
};

}  // namespace cistern::fs
