#include "fs/drain/state/burst_planner.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include "fs/drain/plan/unfinished_files.hpp"
#include "fs/drain/state/name_list.hpp"

namespace cistern::fs {
namespace {

// Well within the shortest pause that anything goes by.
constexpr Duration kNotingInterval = 2ms;

}  // namespace

BurstPlanner::BurstPlanner(Term& term, Sequencer& sequencer, const Journal& journal,
                           const ReplicaMap& replicas, const BackingTree& tree, const Staging& staging,
                           const PreemptionMode& preemption, Pacer& pacer, const DrainInterval& interval,
                           bool is_unattended)
    : cluster_(term.cluster()),
      term_(term),
      sequencer_(sequencer),
      journal_(journal),
      replicas_(replicas),
      tree_(tree),
      staging_(staging),
      preemption_(preemption),
      pacer_(pacer),
      interval_(interval),
      is_unattended_(is_unattended) {
  note_inherited_records();
  term.spawn([this] { return watch_records(); });
}

// With the pauses that were between them, or each failover would begin all waits anew. The last may be part
// of a checkpoint that goes on.
void BurstPlanner::note_inherited_records() {
  std::vector<Duration> elapsed;
  FileTime last = 0;
  for (const Record& record : journal_.pending().all()) {
    const FileTime idle = record.time() - static_cast<FileTime>(record.writing_time()) - last;
    elapsed.push_back(elapsed.empty() ? 0s : elapsed.back() + std::max<FileTime>(0, idle) * 1ns);
    last = std::max(last, record.time());
  }
  const Instant now = Clock::now();
  size_t index = 0;
  for (const Record& record : journal_.pending().all())
    cutter_.note(record, now - (elapsed.back() - elapsed[index++]));
  noted_ = journal_.last_seq();
}

// Bursts are told apart by when records arrive, so that is noted even while one is being published.
Task<> BurstPlanner::watch_records() {
  while (term_.is_active()) {
    note_new_records();
    co_await sequencer_.await_progress(kNotingInterval);
  }
}

void BurstPlanner::note_new_records() {
  cutter_.set_hurried(preemption_.is_on());
  for (const Record& record : journal_.pending().after(noted_)) {
    cutter_.note(record, Clock::now());
    precedence_.note(record, Clock::now());
    pacer_.note(record);
  }
  noted_ = journal_.last_seq();
}

bool BurstPlanner::has_work(Seq cut) const {
  return std::ranges::any_of(journal_.pending().between(0, cut), [&](const Record& record) {
    return record.seq() > settled_ || !is_unconfirmed(record);
  });
}

Plan BurstPlanner::plan(const Records& records, Seq cut, const LossReport& losses) const {
  Plan planned = plan_burst(
      records, cut, [&](FileId file) { return is_published(file); },
      losses.has_outdated || interval_.is_set());
  for (Step& step : planned.steps) {
    if (step.kind == Step::Kind::kPut && must_write_in_place(step.entry)) step.kind = Step::Kind::kPatch;
  }
  // The making of a log may have gone ahead of these records, with a later time.
  for (auto& [directory, time] : planned.directory_times) {
    if (const auto present =
            have_logs_overtaken_ || interval_.is_set() ? journal_.object(directory) : std::nullopt)
      time = present->mtime();
  }
  INVARIANT(planned.consumed.empty() || planned.consumed.back() <= cut);
  return planned;
}

bool BurstPlanner::is_published(FileId file) const {
  const auto published = tree_.present(file);
  return published && !is_stand_in(*published);
}

bool BurstPlanner::must_write_in_place(const Entry& file) const {
  const uid_t user = ::geteuid();
  const auto directory = is_published(id_of(file)) ? journal_.object(parent_of(file)) : std::nullopt;
  if (!directory) return false;
  if (directory->has_granted() && (directory->granted() & W_OK) == 0) return true;
  if (directory->uid() == user || user == 0)
    return (directory->mode() & tree_.present(parent_of(file)).value_or(*directory).mode() & S_IWUSR) == 0;
  return (directory->mode() & (S_IWGRP | S_IWOTH)) == 0 ||
         ((directory->mode() & S_ISVTX) != 0 && file.uid() != user);
}

// The shortest burst that is worth publishing by itself: up to the first deletes that make room, or up to the
// checkpoint that does not fit, or to the last, which may have taken its room.
std::optional<Seq> BurstPlanner::earlier_cut(const Plan& unfitting, Seq cut) const {
  const Records& pending = journal_.pending();
  const Step* const failed = staging_.first_failure(unfitting);
  // It might need a version that is lost, and that only a later record makes unnecessary.
  if (failed == nullptr || !replicas_.lost().empty()) return std::nullopt;
  // Unlike a temporary file or a log.
  const auto may_be_shard = [&](uint64_t size) { return 8 * size >= failed->layout.size(); };
  std::set<Seq> cuts;
  bool makes_room = false;
  for (const Record& record : pending.between(0, cut)) {
    if (!cuts.empty()) break;
    const Entry& entry = record.entry();
    if (makes_room && record.kind() != Record::REMOVE && !record.background()) cuts.insert(record.seq() - 1);
    if (record.kind() == Record::REMOVE && is_file(entry) && entry.content().size() > 0)
      makes_room = makes_room || may_be_shard(entry.content().size()) || tree_.present(id_of(entry));
  }
  const Step* last = failed;
  for (const Step& step : unfitting.steps) {
    if (step.kind == Step::Kind::kPut && may_be_shard(step.layout.size())) last = &step;
  }
  for (const Seq version : {failed->entry.content_seq(), last->entry.content_seq()}) {
    if (pending.contains(version)) cuts.insert(cut_before_checkpoint(pending, version));
  }
  const auto first =
      std::ranges::find_if(cuts, [&](Seq earlier) { return earlier < cut && has_work(earlier); });
  return first == cuts.end() ? std::nullopt : std::optional(*first);
}

LossReport BurstPlanner::assess(bool counts_open) const {
  const std::vector<Seq> lost = replicas_.lost();
  LossReport losses;
  if (!lost.empty())
    losses = assess_losses(journal_.pending(), lost, cluster_.epoch(), staging_.staged_versions(),
                           journal_.synced_seq(), counts_open);
  if (is_unattended_) add_unfinished(losses, journal_.pending(), cluster_.epoch());
  return losses;
}

Error BurstPlanner::describe(const LossReport& losses) const {
  std::set<std::string> names;
  std::set<uint32_t> ranks;
  for (const auto& [file, seq] : losses.files) {
    names.insert(journal_.describe(file));
    ranks.insert(journal_.pending().at(seq).origin());
  }
  return Error::of(
      ErrorKind::kDataLost,
      fmt::format("no intact copy is left of {}; bring back the cache of rank {} if it still exists",
                  list_names(names), fmt::join(ranks, ", ")));
}

}  // namespace cistern::fs
