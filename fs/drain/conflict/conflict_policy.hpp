#pragma once

#include "fs/drain/plan/plan.hpp"
#include "meta/cluster/cluster.hpp"

namespace cistern::fs {

enum class OnConflict { kLaterWins, kHold };

// Whether someone else's change to a name holds a step up, or is for Conflicts to settle.
class ConflictPolicy {
 public:
  ConflictPolicy(const Cluster& cluster, OnConflict on_conflict)
      : cluster_(cluster), on_conflict_(on_conflict) {}

  // Whether the record comes from before this daemon started, and so may be days old.
  [[nodiscard]] bool is_inherited(const Entry& entry) const {
    const Member* const self = cluster_.member(cluster_.self());
    return self != nullptr && entry.seq() <= self->since();
  }

  // An old journal must never overwrite newer work.
  [[nodiscard]] bool holds(const Step& step) const {
    return on_conflict_ == OnConflict::kHold || is_inherited(step.entry);
  }

  // Whether the step has met a conflict that does not hold it up.
  template <class T>
  [[nodiscard]] bool is_contested(const Step& step, const Result<T>& outcome) const {
    return (failed_with(outcome, EEXIST) || failed_with(outcome, ENOTEMPTY)) && !holds(step);
  }

 private:
  const Cluster& cluster_;
  OnConflict on_conflict_;
};

}  // namespace cistern::fs
