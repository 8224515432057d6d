#pragma once

#include "fs/drain/pacing/drain_interval.hpp"
#include "fs/drain/pacing/job_precedence.hpp"
#include "fs/drain/plan/burst_cutter.hpp"
#include "fs/drain/plan/loss_report.hpp"
#include "fs/drain/upload/staging.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// Says how far the journal may be published, and turns that much of it into steps. It does no I/O.
class BurstPlanner {
 public:
  BurstPlanner(Term& term, Sequencer& sequencer, const Journal& journal, const ReplicaMap& replicas,
               const BackingTree& tree, const Staging& staging, const PreemptionMode& preemption,
               Pacer& pacer, const DrainInterval& interval, bool is_unattended);

  // See DrainSettings.
  [[nodiscard]] bool is_unattended() const { return is_unattended_; }

  // Shows the cutter and the pacer the records that have come since the last call.
  void note_new_records();
  BurstCutter& cutter() { return cutter_; }
  [[nodiscard]] bool has_job_precedence() const { return precedence_.holds(Clock::now()); }

  // Up to this record, a version that is not confirmed is known to be still open.
  [[nodiscard]] Seq settled() const { return settled_; }
  void note_settled(Seq upto) { settled_ = std::max(settled_, upto); }
  // Whether any record up to `cut` may have to drain.
  [[nodiscard]] bool has_work(Seq cut) const;

  [[nodiscard]] Plan plan(const Records& records, Seq cut, const LossReport& losses) const;
  // For a burst that the store has no room for.
  [[nodiscard]] std::optional<Seq> earlier_cut(const Plan& unfitting, Seq cut) const;
  // Whether the file has a version on the store.
  [[nodiscard]] bool is_published(FileId file) const;

  void note_logs_overtaking() { have_logs_overtaken_ = true; }

  // See assess_losses.
  [[nodiscard]] LossReport assess(bool counts_open = false) const;
  [[nodiscard]] Error describe(const LossReport& losses) const;

 private:
  void note_inherited_records();
  Task<> watch_records();
  // Whether the file is there, in a directory that would let this user write it but not replace it.
  [[nodiscard]] bool must_write_in_place(const Entry& file) const;

  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  const Journal& journal_;
  const ReplicaMap& replicas_;
  const BackingTree& tree_;
  const Staging& staging_;
  const PreemptionMode& preemption_;
  Pacer& pacer_;
  const DrainInterval& interval_;
  const bool is_unattended_;
  BurstCutter cutter_;
  JobPrecedence precedence_;
  bool have_logs_overtaken_ = false;
  Seq noted_ = 0;
  Seq settled_ = 0;
};

}  // namespace cistern::fs
