#include "fs/drain/pacing/drain_interval.hpp"

namespace cistern::fs {

// A new sequencer counts from the oldest undrained change, so that failovers don't put the drain off for
// ever.
DrainInterval::DrainInterval(const Cluster& cluster, const Journal& journal, const ReplicaMap& replicas,
                             const PreemptionMode& preemption, std::optional<Duration> length)
    : cluster_(cluster),
      replicas_(replicas),
      preemption_(preemption),
      length_(length),
      drained_at_(journal.pending().empty() ? file_time_now() : journal.pending().front().time()),
      saved_at_(drained_at_) {}

bool DrainInterval::holds_back() const {
  if (!length_ || file_time_now() >= due() || preemption_.is_on()) return false;
  const Epoch& epoch = cluster_.epoch();
  // The other half takes the saves that come while it drains, so that none has to wait.
  const auto is_half_full = [this](const Member& member) {
    return 2 * replicas_.placement().bytes_on(Rank{member.rank()}) > member.capacity();
  };
  if (std::ranges::any_of(epoch.members(), is_half_full)) return false;
  return epoch.config().copies() == 1 || (epoch.members_size() > 1 && !replicas_.has_single_copies(true));
}

void DrainInterval::note_drained(FileTime cut_at, FileTime saved_at) {
  drained_at_ = cut_at;
  saved_at_ = std::max(saved_at_, saved_at);
}

}  // namespace cistern::fs
