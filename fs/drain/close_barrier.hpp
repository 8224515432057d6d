#pragma once

#include "fs/drain/state/burst_planner.hpp"
#include "fs/drain/state/drain_demands.hpp"
#include "fs/drain/state/drain_manifest.hpp"
#include "fs/drain/state/drain_progress.hpp"

namespace cistern::fs {

// Near the job's end, keeps a `close` waiting until its file is on the backing store under a hidden name.
class CloseBarrier {
 public:
  CloseBarrier(Term& term, const Sequencer& sequencer, const Journal& journal, const DrainProgress& progress,
               const DrainDemands& demands, BurstPlanner& planner, const ReplicaMap& replicas,
               Staging& staging, DrainManifest& manifest);

 private:
  [[nodiscard]] bool may_plan_closing(Seq closing) const;
  void plan_closing();
  Async<UploadState> on_await_uploads(const AwaitUploads& request);

  Cluster& cluster_;
  Term& term_;
  const Sequencer& sequencer_;
  const Journal& journal_;
  const DrainProgress& progress_;
  const DrainDemands& demands_;
  BurstPlanner& planner_;
  const ReplicaMap& replicas_;
  Staging& staging_;
  DrainManifest& manifest_;
  // The uploads that calls of `close` wait for.
  std::shared_ptr<const Plan> uploads_;
  Instant next_plan_;
};

}  // namespace cistern::fs
