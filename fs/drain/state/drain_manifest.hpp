#pragma once

#include "fs/drain/state/drain_progress.hpp"
#include "fs/drain/upload/staging.hpp"
#include "meta/cluster/job_directory.hpp"

namespace cistern::fs {

// Keeps a part of the journal in the job directory, from which other nodes can publish what has been uploaded
// if this job is killed and requeued. It is withdrawn before the store changes, so it is never behind that.
class DrainManifest {
 public:
  static constexpr uint32_t kFormat = 1;

  // Without `is_wanted` it only withdraws that of an earlier sequencer.
  DrainManifest(Term& term, Sequencer& sequencer, const Journal& journal, const DrainProgress& progress,
                const Staging& staging, const PreemptionMode& preemption, JobDirectory& directory,
                BlockingPool& pool, bool is_wanted);

  // Returns once it has the uploads so far, unless a burst is being published.
  Task<> store();
  // The caller must begin its burst before it next waits.
  Async<> withdraw();

 private:
  Task<> follow();

  Term& term_;
  Sequencer& sequencer_;
  const Journal& journal_;
  const DrainProgress& progress_;
  const Staging& staging_;
  const PreemptionMode& preemption_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  const bool is_wanted_;
  Semaphore turn_;
  bool may_exist_;
  bool is_writable_ = true;
  // The last record then, how many were unconfirmed, and how many versions were uploaded.
  std::tuple<Seq, size_t, size_t> stored_;
};

}  // namespace cistern::fs
