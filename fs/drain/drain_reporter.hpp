#pragma once

#include <array>

#include "fs/drain/stall/stall_handler.hpp"

namespace cistern::fs {

// Says how the drain stands, for `status` and for those who wait.
class DrainReporter {
 public:
  DrainReporter(const Cluster& cluster, const Journal& journal, const DrainProgress& progress,
                const DrainDemands& demands, const StallHandler& stalls, const ReplicaMap& replicas,
                const PublishLog& log, const Staging& staging, const Pacer& pacer,
                const DrainInterval& interval)
      : cluster_(cluster),
        journal_(journal),
        progress_(progress),
        demands_(demands),
        stalls_(stalls),
        replicas_(replicas),
        log_(log),
        staging_(staging),
        pacer_(pacer),
        interval_(interval) {}

  // All but `done`, for a wait that began at `since`.
  [[nodiscard]] DrainStatus report(const AwaitDrain& request, Seq upto, FileTime since) const;
  // What is undrained, and how long that will take; as of a moment ago if that is much.
  [[nodiscard]] DrainStatus outlook() const { return backlog(false).state; }

 private:
  // What takes a pass over all records to find out.
  struct Backlog {
    DrainStatus state;
    std::map<Rank, uint64_t> unprotected_bytes;
    Seq last = 0;
    uint64_t epoch = 0;
    Instant expiry;
  };

  [[nodiscard]] const Backlog& backlog(bool with_details) const;
  [[nodiscard]] DrainStatus survey_backlog() const;
  void add_unprotected(DrainStatus& state, const Backlog& known, Rank origin) const;
  void add_paths(DrainStatus& state) const;

  const Cluster& cluster_;
  const Journal& journal_;
  const DrainProgress& progress_;
  const DrainDemands& demands_;
  const StallHandler& stalls_;
  const ReplicaMap& replicas_;
  const PublishLog& log_;
  const Staging& staging_;
  const Pacer& pacer_;
  const DrainInterval& interval_;
  // Without details, and with them.
  mutable std::array<Backlog, 2> backlogs_;
};

}  // namespace cistern::fs
