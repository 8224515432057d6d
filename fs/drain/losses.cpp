#include "fs/drain/losses.hpp"

#include "fs/drain/bursts.hpp"

namespace cistern {
namespace {

enum class Verdict { kUnneeded, kOutdated, kLost };

// Someone else may have deleted it just because it is lost, and that must not let older deletes through.
Verdict judge(const Records& pending, const Record& lost, const Epoch& epoch) {
  const FileId file = file_of(lost.entry());
  bool closed = lost.confirmed();
  for (auto item = pending.upper_bound(lost.seq()); item != pending.end(); ++item) {
    const Record& later = item->second;
    const bool writes = later.kind() == Record::WRITE && file_of(later.entry()) == file && later.confirmed();
    const bool ends_it = (writes && later.patch().has_kept() && later.patch().kept() == 0) ||
                         (FileId{later.loser()} == file && later.orphaned());
    if (!ends_it) {
      closed = closed || writes;
      continue;
    }
    if (!closed) return Verdict::kUnneeded;
    const bool same_daemon =
        later.origin() == lost.origin() && is_from_earlier_daemon(epoch, lost.origin(), lost.seq()) ==
                                               is_from_earlier_daemon(epoch, later.origin(), later.seq());
    return same_daemon ? Verdict::kOutdated : Verdict::kLost;
  }
  return closed ? Verdict::kLost : Verdict::kUnneeded;
}

// Before the outermost new directory that the file is in; or, if there is none, before its burst.
Seq cut_before(const Records& pending, const Record& lost) {
  FileId directory = parent_of(lost.entry());
  std::optional<Seq> first;
  Seq burst = lost.seq();
  FileTime began = lost.time();
  for (auto item = std::make_reverse_iterator(pending.find(lost.seq())); item != pending.rend(); ++item) {
    const Record& earlier = item->second;
    if (earlier.kind() == Record::MAKE && id_of(earlier.entry()) == directory) {
      first = earlier.seq();
      directory = parent_of(earlier.entry());
    }
    // However long the file took to write.
    const bool own = file_of(earlier.entry()) == file_of(lost.entry()) &&
                     (earlier.kind() != Record::WRITE || !earlier.confirmed());
    if (!earlier.background() && (own || (began - earlier.time()) * 1ns <= Bursts::kPause)) {
      burst = earlier.seq();
      began = earlier.time();
    }
  }
  return first.value_or(burst) - 1;
}

}  // namespace

bool is_from_earlier_daemon(const Epoch& epoch, uint32_t rank, Seq seq) {
  const Member* const member = find_member(epoch, Rank{rank});
  return member != nullptr && seq <= member->since();
}

Losses assess_losses(const Records& pending, const std::vector<Seq>& lost, const Epoch& epoch,
                     const std::function<Seq(FileId)>& staged_version) {
  Losses losses;
  std::set<FileId> directories;
  for (const Seq seq : std::set(lost.begin(), lost.end())) {
    const Record& record = pending.at(seq);
    const FileId id = id_of(record.entry());
    if (record.entry().removed() || losses.files.contains(id) || staged_version(id) >= seq) continue;
    const Verdict verdict = judge(pending, record, epoch);
    losses.has_outdated = losses.has_outdated || verdict == Verdict::kOutdated;
    if (verdict != Verdict::kLost) continue;
    losses.files[id] = seq;
    if (directories.insert(parent_of(record.entry())).second)
      losses.safe_cut = std::min(losses.safe_cut, cut_before(pending, record));
  }
  return losses;
}

}  // namespace cistern
