#pragma once

#include "fs/checkpoint/checkpoint_log.hpp"
#include "fs/checkpoint/period_detector.hpp"
#include "fs/drain/pacing/preemption_mode.hpp"
#include "fs/drain/pacing/upload_scheduler.hpp"
#include "fs/replica/replica_map.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern::fs {

// Follows the job's checkpoints, gives their uploads as long as their period allows,
// and tells the nodes when the next is due.
class Pacer {
 public:
  Pacer(Term& term, const Journal& journal, const ReplicaMap& replicas, const PreemptionMode& preemption,
        UploadScheduler& scheduler, const DrainSettings& settings);

  // For each record, as it comes.
  void note(const Record& record);
  void note_upload(Seq seq, uint64_t bytes) { log_.note_upload(seq, bytes, Clock::now()); }
  // Records have been retired.
  void note_published();
  // Full speed for a moment. Whoever goes on waiting says so again.
  void hurry(Pacing::Haste reason);

  // Whether waiting for other jobs would be a risk, or keep someone waiting.
  [[nodiscard]] bool is_pressed() const;
  [[nodiscard]] std::optional<Duration> period() const;
  [[nodiscard]] bool awaits_turn() const { return scheduler_.awaits_turn(); }

  // With up to `most` of the latest checkpoints.
  [[nodiscard]] Pacing report(size_t most) const;

 private:
  [[nodiscard]] std::optional<Checkpoint> oldest_to_upload() const;
  [[nodiscard]] std::optional<PeriodEstimate> current_estimate() const;
  [[nodiscard]] Pacing::Haste haste() const;
  [[nodiscard]] bool lacks_copies() const;
  [[nodiscard]] bool is_behind() const;
  void announce();
  [[nodiscard]] std::string name_of(const Checkpoint& checkpoint) const;
  void set_deadline();

  Task<> follow();
  Task<> send_forecast(PeriodEstimate estimate, Duration stall);

  Term& term_;
  Cluster& cluster_;
  const Journal& journal_;
  const ReplicaMap& replicas_;
  const PreemptionMode& preemption_;
  UploadScheduler& scheduler_;
  const DrainSettings settings_;
  PeriodDetector period_detector_;
  CheckpointLog log_;
  // Those whose last version was unconfirmed, so that the next is no further file.
  std::set<FileId> open_files_;
  // Of published checkpoints, by their first records: the journal forgets what has been deleted.
  std::map<Seq, std::string> names_;
  Pacing::Haste reason_ = Pacing::WAITED_FOR;
  Instant hurried_until_;
  Instant last_write_;
  std::optional<Duration> last_period_;
  // The first records of the checkpoints that were the latest then.
  Seq forecast_ = 0;
  Seq warned_ = 0;
  bool is_following_ = false;
};

}  // namespace cistern::fs
