#include "fs/cache/policy/admission.hpp"

#include <cmath>

namespace cistern::fs {
namespace {

// In times the cache's size that have been read.
constexpr float kHalfLife = 16;

}  // namespace

float Admission::heat(Usage usage) const {
  return usage.heat *
         std::exp2(-static_cast<float>(now_ - usage.last) / (kHalfLife * static_cast<float>(capacity_)));
}

void Admission::note_read(Usage& usage, uint64_t bytes) {
  now_ += bytes;
  if (usage.heat > 0) horizon_.note_gap(now_ - usage.last, now_);
  usage = {now_, heat(usage) + 1};
  longest_idleness_ = 2 * horizon_.longest(now_);
}

void Admission::note_miss(uint64_t hash, uint64_t bytes) {
  Usage usage = ghosts_.find(hash).value_or(Usage());
  const uint64_t gap = usage.heat > 0 ? now_ - usage.last : 0;
  note_read(usage, bytes);
  // Readers that come together are no sign of a next epoch.
  if (gap > 4 * bytes) idleness_counts_until_ = std::max(idleness_counts_until_, now_ + gap / 2);
  ghosts_.put(hash, usage);
}

void Admission::note_inherited_hit(uint64_t bytes) {
  trust_in_inherited_ = std::min(trust_in_inherited_ + 8 * bytes, std::max(capacity_ / 8, 8 * bytes));
}

Usage Admission::usage_of_newcomer(uint64_t hash) const {
  return {now_, heat(ghosts_.find(hash).value_or(Usage()))};
}

bool Admission::is_abandoned(const RetentionScore& resident) const {
  if (resident.need > 0) return false;
  if (resident.usage.last == 0 && trust_in_inherited_ == 0) return true;
  return now_ <= idleness_counts_until_ && now_ - resident.usage.last > longest_idleness_;
}

Admission::Worth Admission::worth(const RetentionScore& resident, uint64_t stale_before) const {
  const bool is_wanted = resident.need > 0 || (resident.usage.last >= std::max<uint64_t>(stale_before, 1) &&
                                               !is_abandoned(resident));
  const auto last = static_cast<int64_t>(resident.usage.last);
  if (!is_wanted) return {false, 0, 0, last};
  // Of two that are read alike, the one that was read last is not needed before the next epoch.
  return {true, resident.need, std::floor(std::log2(heat(resident.usage) + 1)), -last};
}

bool Admission::displaces(const AdmissionRequest& newcomer, const RetentionScore& resident) const {
  if (newcomer.reason.kind == FetchReason::Kind::kFill)
    return resident.usage.last == 0 && is_abandoned(resident);
  if (resident.use < newcomer.use) return true;
  if (is_abandoned(resident)) return true;
  if (newcomer.reason.kind == FetchReason::Kind::kWarm && resident.need == 0)
    return resident.usage.last < newcomer.reason.since;
  if (resident.use > newcomer.use) return false;
  if (resident.need > 0) return newcomer.later_need > resident.need;
  const bool is_planned =
      (newcomer.reason.kind == FetchReason::Kind::kPlan ? newcomer.need : newcomer.later_need) > 0;
  if (is_planned)
    return resident.use != EvictionClass::kHome || resident.usage.last >= newcomer.spares_before;
  return is_hotter(newcomer.usage, resident.usage);
}

}  // namespace cistern::fs
