#pragma once

#include "fs/drain/pacing/preemption_mode.hpp"
#include "fs/replica/replica_map.hpp"

namespace cistern::fs {

// For --drain-every: keeps the drain from starting by itself before the time is up, for as long as the nodes
// are a safe place. Whoever waits for the drain still gets it at once.
class DrainInterval {
 public:
  DrainInterval(const Cluster& cluster, const Journal& journal, const ReplicaMap& replicas,
                const PreemptionMode& preemption, std::optional<Duration> length);

  [[nodiscard]] bool is_set() const { return length_.has_value(); }
  [[nodiscard]] bool holds_back() const;
  [[nodiscard]] FileTime due() const { return drained_at_ + length_.value_or(0s) / 1ns; }
  // A burst that was cut at `cut_at` is on the store. Its last change is from `saved_at`.
  void note_drained(FileTime cut_at, FileTime saved_at);
  // How much work a loss of all nodes would cost, if the store lacks a finished change.
  [[nodiscard]] Duration work_at_risk() const { return (file_time_now() - saved_at_) * 1ns; }

 private:
  const Cluster& cluster_;
  const ReplicaMap& replicas_;
  const PreemptionMode& preemption_;
  std::optional<Duration> length_;
  FileTime drained_at_;
  FileTime saved_at_;
};

}  // namespace cistern::fs
