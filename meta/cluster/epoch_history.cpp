#include "meta/cluster/epoch_history.hpp"

#include <set>

namespace cistern::meta {
namespace {

constexpr size_t kMaxDifferences = 64;

EpochDifference difference_between(const Epoch& before, const Epoch& after) {
  EpochDifference difference;
  int staying = 0;
  for (const Member& member : before.members()) {
    const bool stays = staying < after.members_size() && same_process(after.members(staying), member) &&
                       after.members(staying).joined() == member.joined();
    if (stays) ++staying;
    if (!stays) difference.add_gone(member.rank());
  }
  *difference.mutable_epoch() = after;
  difference.mutable_epoch()->mutable_members()->DeleteSubrange(0, staying);
  return difference;
}

}  // namespace

void EpochHistory::note(const Epoch& before, const Epoch& after) {
  if (!differences_.empty() && differences_.back().epoch().number() != before.number()) differences_.clear();
  if (before.number() == 0 || after.number() != before.number() + 1) return differences_.clear();
  differences_.push_back(difference_between(before, after));
  if (differences_.size() > kMaxDifferences) differences_.pop_front();
}

EpochUpdate EpochHistory::update(uint64_t known, const Epoch& present) const {
  EpochUpdate update;
  if (known >= present.number()) return update;
  const uint64_t lacking = present.number() - known;
  if (lacking > differences_.size() || differences_.back().epoch().number() != present.number()) {
    *update.mutable_whole() = present;
  } else {
    update.mutable_differences()->Add(differences_.end() - static_cast<ptrdiff_t>(lacking),
                                      differences_.end());
  }
  return update;
}

Epoch with_difference(const Epoch& before, const EpochDifference& difference) {
  const std::set gone(difference.gone().begin(), difference.gone().end());
  Epoch after = difference.epoch();
  after.clear_members();
  for (const Member& member : before.members()) {
    if (!gone.contains(member.rank())) *after.add_members() = member;
  }
  after.mutable_members()->MergeFrom(difference.epoch().members());
  return after;
}

}  // namespace cistern::meta
