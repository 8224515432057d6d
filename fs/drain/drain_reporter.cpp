#include "fs/drain/drain_reporter.hpp"

#include <boost/unordered/unordered_flat_set.hpp>

#include "fs/drain/state/name_list.hpp"

namespace cistern::fs {
namespace {

constexpr int kMaxPathsInReport = 20;
constexpr size_t kMaxCheckpointsInReport = 10;

}  // namespace

DrainStatus DrainReporter::report(const AwaitDrain& request, Seq upto, FileTime since) const {
  const Backlog& known = backlog(request.urgency() == AwaitDrain::NONE);
  DrainStatus state = known.state;
  state.set_upto(upto);
  state.set_since(since);

  if (request.urgency() == AwaitDrain::NONE) {
    *state.mutable_pacing() = pacer_.report(kMaxCheckpointsInReport);
    add_unprotected(state, known, Rank{request.origin()});
  }
  if (demands_.given_up >= since) state.set_given_up(progress_.settlement);
  if (const auto& stall = progress_.stall) {
    state.set_lasting(stall->is_lasting());
    const bool is_final = request.urgency() != AwaitDrain::GIVE_UP || demands_.give_up_failed >= since;
    state.set_conflict(stall->is_lasting() && stall->attempted >= since && is_final &&
                       progress_.phase() != DrainPhase::kReverting);
    state.set_is_unsynced_tail(stall->is_lasting() && progress_.is_unsynced_tail);
    state.mutable_lost()->Assign(progress_.lost.begin(), progress_.lost.end());
  }
  state.set_error(stalls_.obstacle());
  if (request.urgency() == AwaitDrain::MAKE_ROOM) {
    state.set_removed_early(list_names(demands_.room.removed));
    if (!demands_.room.refusal.empty()) state.set_error(demands_.room.refusal);
    if (!demands_.room.refusal.empty()) state.set_conflict(true);
  }
  return state;
}

// Every node may be waiting for the drain or be scraped for metrics, and would have a long journal read each
// time.
const DrainReporter::Backlog& DrainReporter::backlog(bool with_details) const {
  constexpr size_t kLongJournal = 1000;
  Backlog& known = backlogs_.at(with_details ? 1 : 0);
  const Instant began = Clock::now();
  const bool is_long = journal_.pending().size() >= kLongJournal;
  if (is_long && began < known.expiry && known.epoch == cluster_.epoch().number()) return known;
  known = {.state = survey_backlog(), .last = journal_.last_seq(), .epoch = cluster_.epoch().number()};
  if (with_details) add_paths(known.state);
  if (with_details) known.unprotected_bytes = replicas_.unprotected_bytes();
  if (is_long) known.expiry = began + std::max<Duration>(250ms, 50 * (Clock::now() - began));
  return known;
}

// With what has come since, because users rely on a 0 here.
void DrainReporter::add_unprotected(DrainStatus& state, const Backlog& known, Rank origin) const {
  for (const auto& by_origin : {known.unprotected_bytes, replicas_.unprotected_bytes(known.last)}) {
    for (const auto& [rank, bytes] : by_origin) {
      state.set_unprotected_bytes(state.unprotected_bytes() + bytes);
      if (rank == origin) state.set_own_unprotected_bytes(state.own_unprotected_bytes() + bytes);
    }
  }
}

DrainStatus DrainReporter::survey_backlog() const {
  DrainStatus state;
  uint64_t bytes = 0;
  uint64_t files = 0;
  bool has_saves = false;
  for (const Records::Outline& record : journal_.pending().outlines()) {
    const bool is_write = record.kind == Record::WRITE;
    bytes += record.bytes;
    files += is_write && record.confirmed ? 1 : 0;
    has_saves = has_saves || (is_write && record.confirmed && !record.background);
    if (!state.has_complete_until() && (!is_write || record.confirmed || record.flushed))
      state.set_complete_until(journal_.pending().at(record.seq).time());
  }
  state.set_pending_records(journal_.pending().size());
  state.set_pending_bytes(bytes);
  if (has_saves) state.set_seconds_at_risk(in_seconds(interval_.work_at_risk()));
  if (interval_.holds_back()) state.set_next_drain(interval_.due());

  const UploadThroughput& pace = staging_.pace();
  const size_t steps_left =
      progress_.burst
          ? progress_.burst->steps.size() - std::min<size_t>(progress_.burst->steps.size(), log_.steps_done())
          : 0;
  uint64_t uploaded = staging_.uploaded_bytes();
  size_t uploaded_files = staging_.staged_versions().size();
  for (size_t step = 0; progress_.burst && step + steps_left < progress_.burst->steps.size(); ++step) {
    uploaded += progress_.burst->steps[step].layout.stored_bytes();
    ++uploaded_files;
  }
  state.set_bytes_to_upload(bytes - std::min(bytes, uploaded));
  files -= std::min<uint64_t>(files, uploaded_files);
  if (const auto rate = pace.bytes_per_second(Clock::now())) {
    state.set_bytes_per_second(*rate);
    state.set_seconds_left(*pace.seconds_for(state.bytes_to_upload(), files, Clock::now()));
    state.set_seconds_for_a_burst(*pace.seconds_for(progress_.largest_burst_bytes, 1, Clock::now()));
  }
  state.set_activity(journal_.pending().empty()   ? DrainStatus::IDLE
                     : progress_.burst            ? DrainStatus::PUBLISHING
                     : pace.is_running()          ? DrainStatus::UPLOADING
                     : interval_.holds_back()     ? DrainStatus::AWAITING_INTERVAL
                     : state.has_complete_until() ? DrainStatus::AWAITING_PAUSE
                                                  : DrainStatus::AWAITING_CLOSE);
  return state;
}

void DrainReporter::add_paths(DrainStatus& state) const {
  // Not those that the job has made and deleted since.
  boost::unordered_flat_set<FileId> made;
  boost::unordered_flat_set<FileId> seen;
  for (const Records::Outline& record : journal_.pending().outlines()) {
    if (record.kind == Record::MAKE) made.insert(record.id);
    if (made.contains(record.loser) && !record.linked) seen.insert(record.loser);
  }
  const size_t transient = seen.size();
  for (const Records::Outline& record : journal_.pending().outlines()) {
    if (record.background) continue;
    (*state.mutable_bytes_by_rank())[record.origin] += record.bytes;
    if (seen.insert(record.id).second && state.first_paths_size() < kMaxPathsInReport)
      state.add_first_paths(journal_.describe(record.id));
  }
  state.set_paths(seen.size() - transient);
}

}  // namespace cistern::fs
