#include "fs/drain/plan/liveness_analysis.hpp"

#include <algorithm>

#include "meta/model/layout.hpp"

namespace cistern::fs {
namespace {

// Up to this much outdated work is done anyway, for the sake of an exact history.
constexpr uint64_t kMaxOutdatedBytes = uint64_t{8} << 20U;
constexpr size_t kMaxOutdatedVersions = 64;

}  // namespace

LivenessAnalysis::LivenessAnalysis(const Records& pending, Seq cut, bool as_if_behind)
    : behind_(as_if_behind) {
  for (const Record& record : pending.between(0, cut)) trace(record);
  weigh_backlog();
  // What comes and goes counts as left out, until it is known whether it is.
  for (auto& [id, life] : lives_) life.skipped = life.death && (life.born || behind_) && !life.linked;
  count_relying();
  if (!behind_) show_noticed();
  show_needed_directories();
  count_relying();
}

void LivenessAnalysis::count_relying() {
  relying_before_ = logs_before_ = {0};
  for (const Event& event : events_) {
    logs_before_.push_back(logs_before_.back() + (event.background ? 1 : 0));
    relying_before_.push_back(relying_before_.back() + (may_rely_on_others(event) ? 1 : 0));
  }
}

void LivenessAnalysis::trace(const Record& record) {
  const size_t index = events_.size();
  const Entry& entry = record.entry();
  events_.push_back({id_of(entry), parent_of(entry), FileId{record.old_parent()},
                     stored_bytes(record.patch()), record.kind(), is_file(entry), record.confirmed(),
                     record.background()});
  Life& life = lives_[id_of(entry)];
  life.records.push_back(index);
  if (record.kind() == Record::MAKE) life.born = true;
  if (record.kind() == Record::REMOVE) life.death = index;
  if (record.entry().linked()) life.linked = true;
  if (record.kind() == Record::LINK) lives_[FileId{record.source()}].linked = true;
  if (record.kind() == Record::WRITE && record.confirmed() && !record.entry().removed()) {
    life.versions.push_back(index);
  }
  if (record.replaced() != 0) {
    life.replaces = true;
    lives_[FileId{record.replaced()}].death = index;
  }
}

void LivenessAnalysis::weigh_backlog() {
  uint64_t bytes = 0;
  size_t versions = 0;
  for (const auto& [id, life] : lives_) {
    for (const size_t index : life.versions) {
      if (events_[index].background || (!life.death && index == life.versions.back())) continue;
      ++versions;
      bytes += events_[index].bytes;
    }
  }
  behind_ = behind_ || bytes > kMaxOutdatedBytes || versions > kMaxOutdatedVersions;
}

bool LivenessAnalysis::may_rely_on_others(const Event& event) const {
  const Life& life = lives_.at(event.id);
  if (life.born && life.skipped) return false;
  if (event.kind == Record::MAKE) return !event.is_file;
  if (event.kind != Record::WRITE) return true;
  // Files that are rewritten together would each keep all versions of the others.
  const bool rewritten = behind_ && life.versions.size() > 1;
  return event.confirmed && !event.background && !rewritten;
}

bool LivenessAnalysis::relied_on(FileId id, size_t from, size_t to) const {
  // A log's line may speak of a file's version, but not of another log's.
  const bool plain_version = events_[from].kind == Record::WRITE && !events_[from].background;
  if (plain_version && !behind_ && logs_before_[to] > logs_before_[from]) return true;
  size_t relying = relying_before_[to] - relying_before_[from + 1];
  const auto& own = lives_.at(id).records;
  for (auto index = std::ranges::upper_bound(own, from); index != own.end() && *index < to; ++index) {
    if (events_[*index].kind == Record::RENAME) continue;
    relying -= relying_before_[*index + 1] - relying_before_[*index];
  }
  return relying > 0;
}

std::optional<size_t> LivenessAnalysis::next_version(size_t index) const {
  const auto& versions = lives_.at(events_[index].id).versions;
  const auto next = std::ranges::upper_bound(versions, index);
  if (next == versions.end()) return std::nullopt;
  return *next;
}

// Objects whose lives overlap are left out together, and only if nothing lasting happened meanwhile.
void LivenessAnalysis::show_noticed() {
  std::vector<Life*> group;
  size_t until = 0;
  bool noticed = false;
  for (size_t index = 0; index < events_.size(); ++index) {
    const FileId id = events_[index].id;
    Life& life = lives_.at(id);
    if (life.born && life.death && !life.linked && index == life.records.front()) {
      group.push_back(&life);
      until = std::max(until, *life.death);
      noticed = noticed || life.replaces || relied_on(id, index, *life.death + 1);
    }
    if (index < until) continue;
    for (Life* member : std::exchange(group, {})) member->skipped = !noticed;
    noticed = false;
  }
}

// A directory is needed for whatever passes through it.
void LivenessAnalysis::show_needed_directories() {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const Event& event : events_) {
      if (never_appears(event.id)) continue;
      for (const FileId parent : {event.parent, event.old_parent}) {
        const auto life = lives_.find(parent);
        if (life != lives_.end() && std::exchange(life->second.skipped, false)) changed = true;
      }
    }
  }
}

}  // namespace cistern::fs
