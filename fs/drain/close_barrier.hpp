#pragma once

#include "fs/drain/plan/look_ahead.hpp"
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
  // The uploads that calls of `close` wait for.
  struct Uploads {
    std::vector<Step> steps;
    // Those of the versions up to this one have been seen to end.
    Seq done_up_to = 0;
  };

  [[nodiscard]] bool may_plan_closing(Seq closing) const;
  void plan_closing();
  [[nodiscard]] bool is_worth_a_manifest(Seq closing);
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
  LookAhead look_ahead_;
  std::shared_ptr<Uploads> uploads_ = std::make_shared<Uploads>();
  // By node, since the backlog was last short.
  std::map<uint32_t, size_t> closes_;
  Instant next_plan_;
};

}  // namespace cistern::fs
