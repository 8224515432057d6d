#include "fs/drain/plan/burst_cutter.hpp"

namespace cistern::fs {
namespace {

constexpr FileId kWholeJob = kAboveRoot;

}  // namespace

bool BurstCutter::is_over(const Run& run, Instant now) const {
  return now - run.active >= (run.new_directory && !hurried_ ? kPauseInNewDirectory : kPause);
}

bool BurstCutter::may_split(const Run& run, Instant now) const {
  const Duration longest = run.new_directory ? kLongestInNewDirectory
                           : hurried_        ? kLongestInAHurry
                                             : kLongest;
  return run.endless || now - run.began >= longest;
}

bool BurstCutter::is_repetitive(Run& run, const std::string& name) const {
  if (may_split(run, run.active)) run.records_by_name.clear();
  return ++run.records_by_name[std::hash<std::string>()(name)] > kMaxRecordsOfOneName;
}

BurstCutter::Run& BurstCutter::run_in(FileId directory, Instant now) {
  const auto [place, fresh] = runs_.try_emplace(directory);
  Run& run = place->second;
  if (fresh || is_over(run, now)) restart(run, now);
  return run;
}

void BurstCutter::restart(Run& run, Instant now) {
  end(run);
  run = Run{.first = last_seq_ + 1, .began = now, .active = now};
}

void BurstCutter::complete(Run& run, Instant now) {
  run.new_directory = false;
  run.completed = true;
  run.began = now;
}

void BurstCutter::end(const Run& run) {
  if (run.last > run.first && !may_split(run, run.active))
    ended_.emplace(run.first, Ended{run.last, run.began});
}

void BurstCutter::note(const Record& record, Instant now) {
  const Entry& entry = record.entry();
  last_seq_ = record.seq() - 1;
  young_.emplace_back(record.seq(), now);
  if (!record.background()) {
    Run& run = run_in(parent_of(entry), now);
    // Deleting a checkpoint is no part of making it, however soon it follows.
    if (record.kind() == Record::REMOVE && run.completed) restart(run, now);
    run.last = record.seq();
    run.bytes += record.patch().size();
    run.has_removals = run.has_removals || record.kind() == Record::REMOVE;
    if (!is_repetitive(run, entry.name())) {
      note_writing(parent_of(entry), now);
      runs_.at(kWholeJob).last = record.seq();
      if (record.kind() == Record::REMOVE) note_removal(entry, now);
    }
  }
  if (is_directory(entry) && record.kind() == Record::MAKE) run_in(id_of(entry), now).new_directory = true;
  if (is_directory(entry) && record.kind() == Record::RENAME && runs_.contains(id_of(entry))) {
    complete(runs_.at(id_of(entry)), now);  // The rename is its marker.
  }
  last_seq_ = record.seq();
}

void BurstCutter::note_writing(FileId directory, Instant now) {
  run_in(directory, now).active = now;
  run_in(kWholeJob, now).active = now;
}

// Deleting an older checkpoint says that the newer ones are complete.
void BurstCutter::note_removal(const Entry& removed, Instant now) {
  const Seq born = removed.content_seq();

  for (auto& [directory, run] : runs_) {
    if (!run.new_directory || run.first <= born || run.bytes == 0) continue;
    if (!is_directory(removed) && 8 * removed.content().size() < run.bytes) continue;
    complete(run, now);
  }
  const auto own = runs_.find(id_of(removed));
  if (own == runs_.end()) return;
  // Removing the directory belongs with emptying it.
  own->second.last = removed.seq();
  own->second.new_directory = false;
  own->second.directory_removed = true;
  if (!own->second.has_removals) return;
  const bool rotation = std::ranges::any_of(runs_, [&](const auto& other) {
    return other.first != own->first && other.second.first > born && other.second.bytes > 0;
  });
  // A whole checkpoint came and went during these runs, so they are not part of one.
  for (auto& [directory, run] : runs_) {
    if (rotation && run.first < born && !run.directory_removed) run.endless = true;
  }
}

Seq BurstCutter::cut(Instant now) {
  // Young records may yet be confirmed, merged or deleted.
  for (; !young_.empty() && now - young_.front().second >= kPause; young_.pop_front())
    aged_seq_ = young_.front().first;
  Seq cut = aged_seq_;
  std::erase_if(runs_, [&](const auto& item) {
    const Run& run = item.second;
    if (is_over(run, now)) end(run);
    if (!is_over(run, now) && !may_split(run, now)) cut = std::min(cut, run.first - 1);
    return is_over(run, now);
  });
  for (const auto& [first, run] : ended_) {
    if (first <= cut && cut < run.last && now - run.began < kLongestInNewDirectory) cut = first - 1;
  }
  return cut;
}

Seq BurstCutter::cut_for_space() const {
  Seq newest = 0;
  for (const auto& [directory, run] : runs_) {
    if (run.new_directory) newest = std::max(newest, run.first);
  }
  return newest == 0 ? 0 : newest - 1;
}

void BurstCutter::forget_up_to(Seq published) {
  std::erase_if(ended_, [&](const auto& item) { return item.second.last <= published; });
}

}  // namespace cistern::fs
