#include "fs/drain/state/burst_planner.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include "fs/drain/state/name_list.hpp"

namespace cistern {

BurstPlanner::BurstPlanner(Term& term, Sequencer& sequencer, const Ledger& ledger, const ReplicaMap& replicas,
                           const StoreTree& tree, const Staging& staging, const Endgame& endgame,
                           Pacer& pacer)
    : cluster_(term.cluster()),
      term_(term),
      sequencer_(sequencer),
      ledger_(ledger),
      replicas_(replicas),
      tree_(tree),
      staging_(staging),
      endgame_(endgame),
      pacer_(pacer),
      inherited_(ledger.last_seq()) {
  term.spawn([this] { return watch_records(); });
}

// Bursts are told apart by when records arrive, so that is noted even while one is being published.
Task<> BurstPlanner::watch_records() {
  while (term_.is_active()) {
    note_new_records();
    co_await sequencer_.progressed().wait();
  }
}

void BurstPlanner::note_new_records() {
  cutter_.set_hurried(endgame_.is_on());
  const Records& pending = ledger_.pending();
  for (auto item = pending.upper_bound(noted_); item != pending.end(); ++item) {
    cutter_.note(item->second, Clock::now());
    if (item->first > inherited_) pacer_.note(item->second);
  }
  noted_ = ledger_.last_seq();
}

bool BurstPlanner::has_work(Seq cut) const {
  for (const auto& [seq, record] : ledger_.pending()) {
    if (seq > cut) break;
    if (seq > settled_ || !is_unconfirmed(record)) return true;
  }
  return false;
}

Plan BurstPlanner::plan(const Records& records, Seq cut, const Losses& losses) const {
  Plan planned = plan_burst(records, cut, [&](FileId file) { return has_landed(file); }, losses.has_outdated);
  for (Step& step : planned.steps) {
    if (step.kind == Step::Kind::kPut && must_write_in_place(step.entry)) step.kind = Step::Kind::kPatch;
  }
  INVARIANT(planned.consumed.empty() || planned.consumed.back() <= cut);
  return planned;
}

bool BurstPlanner::has_landed(FileId file) const {
  const auto landed = tree_.present(file);
  return landed && !is_stand_in(*landed);
}

bool BurstPlanner::must_write_in_place(const Entry& file) const {
  const uid_t user = ::geteuid();
  const auto directory = has_landed(id_of(file)) ? ledger_.object(parent_of(file)) : std::nullopt;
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
  const Records& pending = ledger_.pending();
  const Step* const failed = staging_.first_failure(unfitting);
  // It might need a version that is lost, and that only a later record makes unnecessary.
  if (failed == nullptr || !replicas_.lost().empty()) return std::nullopt;
  // Unlike a temporary file or a log.
  const auto may_be_shard = [&](uint64_t size) { return 8 * size >= failed->layout.size(); };
  std::set<Seq> cuts;
  bool makes_room = false;
  for (auto item = pending.begin(); item != pending.upper_bound(cut) && cuts.empty(); ++item) {
    const Record& record = item->second;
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

Losses BurstPlanner::assess(bool counts_open) const {
  const std::vector<Seq> lost = replicas_.lost();
  if (lost.empty()) return {};
  return assess_losses(ledger_.pending(), lost, cluster_.epoch(), staging_.staged_versions(),
                       ledger_.synced_seq(), counts_open);
}

Error BurstPlanner::describe(const Losses& losses) const {
  std::set<std::string> names;
  std::set<uint32_t> ranks;
  for (const auto& [file, seq] : losses.files) {
    names.insert(ledger_.describe(file));
    ranks.insert(ledger_.pending().at(seq).origin());
  }
  return Error::of(
      ErrorKind::kDataLost,
      fmt::format("no intact copy is left of {}; bring back the cache of rank {} if it still exists",
                  list_names(names), fmt::join(ranks, ", ")));
}

}  // namespace cistern
