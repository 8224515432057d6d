// How the drain stands.

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

// A call on the store that takes longer is reported.
constexpr Duration kHung = 3s;
constexpr int kMostPathsInReport = 20;
constexpr size_t kMostCheckpointsInReport = 10;

}  // namespace

DrainState Drain::report(const AwaitDrain& request, Seq upto, FileTime since) const {
  DrainState state = request.urgency() == AwaitDrain::NONE ? outlook() : recent_outlook();
  state.set_upto(upto);
  state.set_since(since);
  state.set_done(is_done(upto));

  if (request.urgency() == AwaitDrain::NONE) {
    add_paths(state);
    *state.mutable_pacing() = parts_.pacer.report(kMostCheckpointsInReport);
    state.set_unprotected_bytes(parts_.custody.unprotected_bytes(std::nullopt));
    state.set_own_unprotected_bytes(parts_.custody.unprotected_bytes(Rank{request.origin()}));
  }
  if (term_.given_up >= since) state.set_given_up(term_.settlement);
  if (const auto& setback = term_.setback) {
    state.set_error(setback->error.text());
    state.set_lasting(setback->is_lasting());
    const bool is_final = request.urgency() != AwaitDrain::GIVE_UP || term_.give_up_failed >= since;
    state.set_conflict(setback->is_lasting() && setback->attempted >= since && is_final && !settling_);
    state.set_is_unsynced_tail(setback->is_lasting() && term_.is_unsynced_tail);
    state.mutable_lost()->Assign(term_.lost.begin(), term_.lost.end());
  }
  if (const auto stall = parts_.tree.longest_call();
      !state.lasting() && stall > kHung && !ledger_.pending().empty()) {
    const size_t step = parts_.log.steps_done();
    const bool publishes = term_.burst && step < term_.burst->steps.size();
    const Entry& entry =
        publishes ? term_.burst->steps[step].entry : ledger_.pending().begin()->second.entry();
    state.set_error(
        fmt::format("can't drain {}: the backing store does not answer", ledger_.describe(id_of(entry))));
  }
  return state;
}

// Every node may be waiting for the drain, and would have a long journal read again twice a second.
DrainState Drain::recent_outlook() const {
  constexpr size_t kLongJournal = 1000;
  auto& [state, expiry] = term_.recent_outlook;
  if (ledger_.pending().size() < kLongJournal) return outlook();
  if (Clock::now() >= expiry) term_.recent_outlook = {outlook(), Clock::now() + 250ms};
  return state;
}

DrainState Drain::outlook() const {
  DrainState state;
  uint64_t bytes = 0;
  uint64_t files = 0;
  for (const auto& [seq, record] : ledger_.pending()) {
    bytes += stored_bytes(record.patch());
    files += record.kind() == Record::WRITE && record.confirmed() ? 1 : 0;
    if (!state.has_complete_until() && (!is_unconfirmed(record) || record.flushed()))
      state.set_complete_until(record.time());
  }
  state.set_pending_records(ledger_.pending().size());
  state.set_pending_bytes(bytes);

  const UploadPace& pace = parts_.staging.pace();
  const size_t steps_left =
      term_.burst
          ? term_.burst->steps.size() - std::min<size_t>(term_.burst->steps.size(), parts_.log.steps_done())
          : 0;
  uint64_t uploaded = parts_.staging.uploaded_bytes();
  size_t uploaded_files = parts_.staging.staged_versions().size();
  for (size_t step = 0; term_.burst && step + steps_left < term_.burst->steps.size(); ++step) {
    uploaded += term_.burst->steps[step].layout.stored_bytes();
    ++uploaded_files;
  }
  state.set_bytes_to_upload(bytes - std::min(bytes, uploaded));
  files -= std::min<uint64_t>(files, uploaded_files);
  if (const auto rate = pace.bytes_per_second(Clock::now())) {
    state.set_bytes_per_second(*rate);
    state.set_seconds_left(*pace.seconds_for(state.bytes_to_upload(), files, Clock::now()));
    state.set_seconds_for_a_burst(*pace.seconds_for(largest_burst_bytes_, 1, Clock::now()));
  }
  state.set_activity(ledger_.pending().empty()    ? DrainState::IDLE
                     : term_.burst                ? DrainState::PUBLISHING
                     : pace.is_running()          ? DrainState::UPLOADING
                     : state.has_complete_until() ? DrainState::AWAITING_PAUSE
                                                  : DrainState::AWAITING_CLOSE);
  return state;
}

void Drain::add_paths(DrainState& state) const {
  std::set<FileId> seen;
  for (const auto& [seq, record] : ledger_.pending()) {
    if (record.background()) continue;
    (*state.mutable_bytes_by_rank())[record.origin()] += stored_bytes(record.patch());
    if (seen.insert(id_of(record.entry())).second && state.first_paths_size() < kMostPathsInReport)
      state.add_first_paths(ledger_.describe(id_of(record.entry())));
  }
  state.set_paths(seen.size());
}

}  // namespace cistern
