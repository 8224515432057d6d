#include "fs/drain/plan/loss_report.hpp"

#include "fs/drain/plan/burst_cutter.hpp"
#include "fs/drain/plan/plan.hpp"

namespace cistern::fs {
namespace {

using Parsed = std::map<Seq, Record>;

Parsed parse_all(const Records& records) {
  Parsed parsed;
  for (Record record : records.all()) parsed[record.seq()].Swap(&record);
  return parsed;
}

// The records of one object, and those that take a name from it.
using Life = std::vector<const Record*>;

enum class Fate { kUnneeded, kOutdated, kLost };

struct Verdict {
  Fate fate;
  // The record that has outdated it.
  Seq by = 0;
};

// Someone else may have deleted it just because it is lost, and that must not let older deletes through.
Verdict judge(const Life& life, const Record& lost, const Epoch& epoch, bool counts_open) {
  const FileId file = file_of(lost.entry());
  bool closed = lost.confirmed();
  for (auto item = std::ranges::upper_bound(life, lost.seq(), {}, &Record::seq); item != life.end(); ++item) {
    const Record& later = **item;
    const bool writes = later.kind() == Record::WRITE && file_of(later.entry()) == file && later.confirmed();
    const bool ends_it = (writes && later.patch().has_kept() && later.patch().kept() == 0) ||
                         (FileId{later.loser()} == file && later.orphaned());
    if (!ends_it) {
      closed = closed || writes;
      continue;
    }
    if (!closed) return {Fate::kUnneeded};
    const bool same_daemon =
        later.origin() == lost.origin() && is_from_earlier_daemon(epoch, lost.origin(), lost.seq()) ==
                                               is_from_earlier_daemon(epoch, later.origin(), later.seq());
    return {same_daemon ? Fate::kOutdated : Fate::kLost, later.seq()};
  }
  return {closed || counts_open ? Fate::kLost : Fate::kUnneeded};
}

std::map<FileId, Life> lives_in(const Parsed& pending) {
  std::map<FileId, Life> lives;
  for (const auto& [seq, record] : pending) {
    lives[file_of(record.entry())].push_back(&record);
    if (record.loser() != 0 && FileId{record.loser()} != file_of(record.entry()))
      lives[FileId{record.loser()}].push_back(&record);
  }
  return lives;
}

// The record that made the outermost new directory that the file is in.
std::optional<Seq> outermost_new_directory(const std::map<FileId, Life>& lives, const Record& lost) {
  Seq first = lost.seq();
  for (auto life = lives.find(parent_of(lost.entry())); life != lives.end();
       life = lives.find(parent_of(life->second.front()->entry()))) {
    const Record& birth = *life->second.front();
    if (birth.kind() != Record::MAKE || birth.seq() > first) break;
    first = birth.seq();
  }
  return first == lost.seq() ? std::nullopt : std::optional(first);
}

Seq start_of_burst(const Parsed& pending, const Record& lost) {
  const Record* first = &lost;
  for (auto item = std::make_reverse_iterator(pending.find(lost.seq())); item != pending.rend(); ++item) {
    const Record& earlier = item->second;
    // However long the file took to write.
    const bool own = file_of(earlier.entry()) == file_of(lost.entry()) &&
                     (earlier.kind() == Record::MAKE || is_unconfirmed(earlier));
    if (!earlier.background() && (own || (first->time() - earlier.time()) * 1ns <= BurstCutter::kPause))
      first = &earlier;
  }
  return first->seq();
}

// A power cut takes only what no `fsync` has covered, and must hold back nothing that was synced before it.
void allow_for_power_cut(LossReport& losses, const Parsed& pending, const Epoch& epoch, Seq synced) {
  const auto precedes_reboot = [&](const Record& record) {
    const Member* const origin = find_member(epoch, Rank{record.origin()});
    return origin != nullptr && record.seq() <= origin->before_reboot();
  };
  Seq covered = synced;
  for (const auto& [file, seq] : losses.files) {
    const Record& record = pending.at(seq);
    const Seq prefix = record.has_synced_prefix() ? record.synced_prefix() : synced;
    if (seq <= prefix || !precedes_reboot(record)) return;
    covered = std::min(covered, prefix);
  }
  losses.safe_cut = std::max(losses.safe_cut, covered);
  losses.is_unsynced_tail =
      epoch.lost().empty() && std::ranges::all_of(pending, [&](const auto& item) {
        const auto& [seq, record] = item;
        const bool is_synced_behind_loss = covered < seq && seq <= synced && !record.has_synced_prefix() &&
                                           !losses.files.contains(id_of(record.entry()));
        return !is_synced_behind_loss &&
               (precedes_reboot(record) || find_member(epoch, Rank{record.origin()}) == nullptr);
      });
}

// `replaced` gets the lost records that a later one makes up for, and that one. None does for those `needed`.
LossReport assess(const Parsed& pending, const std::vector<Seq>& lost, const Epoch& epoch,
                  const std::map<FileId, Seq>& staged, std::optional<Seq> synced, bool counts_open,
                  const std::set<Seq>& needed, std::map<Seq, Seq>& replaced) {
  const std::map<FileId, Life> lives = lives_in(pending);
  LossReport losses;
  bool has_burst = false;
  for (const Seq seq : std::set(lost.begin(), lost.end())) {
    const Record& record = pending.at(seq);
    const FileId id = id_of(record.entry());
    if (record.entry().removed() || losses.files.contains(id)) continue;
    if (!needed.contains(seq)) {
      const Verdict verdict = judge(lives.at(file_of(record.entry())), record, epoch, counts_open);
      const bool is_staged = staged.contains(id) && staged.at(id) >= seq;
      if (verdict.fate == Fate::kUnneeded) continue;
      if (is_staged || verdict.fate == Fate::kOutdated) {
        replaced[seq] = is_staged ? staged.at(id) : verdict.by;
        losses.has_outdated = losses.has_outdated || !is_staged;
        continue;
      }
    }
    losses.files[id] = seq;
    auto first = outermost_new_directory(lives, record);
    if (!first && !std::exchange(has_burst, true)) first = start_of_burst(pending, record);
    if (first) losses.safe_cut = std::min(losses.safe_cut, *first - 1);
  }
  if (synced && !losses.files.empty()) allow_for_power_cut(losses, pending, epoch, *synced);
  return losses;
}

}  // namespace

bool is_from_earlier_daemon(const Epoch& epoch, uint32_t rank, Seq seq) {
  const Member* const member = find_member(epoch, Rank{rank});
  return member != nullptr && seq <= member->since();
}

Seq cut_before_checkpoint(const Records& records, Seq seq) {
  const Parsed pending = parse_all(records);
  const auto first = outermost_new_directory(lives_in(pending), pending.at(seq));
  return (first ? *first : start_of_burst(pending, pending.at(seq))) - 1;
}

LossReport assess_losses(const Records& records, const std::vector<Seq>& lost, const Epoch& epoch,
                         const std::map<FileId, Seq>& staged, std::optional<Seq> synced, bool counts_open) {
  const Parsed pending = parse_all(records);
  for (std::set<Seq> needed;;) {
    std::map<Seq, Seq> replaced;
    LossReport losses = assess(pending, lost, epoch, staged, synced, counts_open, needed, replaced);
    // A later version is of no use if the drain must stop before it.
    const size_t before = needed.size();
    for (const auto& [seq, by] : replaced) {
      if (seq <= losses.safe_cut && losses.safe_cut < by) needed.insert(seq);
    }
    if (needed.size() == before) return losses;
  }
}

}  // namespace cistern::fs
