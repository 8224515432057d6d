// One burst, from its uploads to the end of its records.

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

// Every change to a file costs as much as its list of extents is long.
constexpr int kMostDrainedExtents = 256;

}  // namespace

Task<> Drain::drain_burst(Plan burst, Seq cut) {
  const FileTime attempted = file_time_now();
  co_await parts_.staging.discard_unneeded(burst, cut);
  auto ready = co_await await_uploads(burst);
  if (suspended_ || !cluster_.is_sequencer()) co_return;
  // That is for the next round to judge, as a whole.
  if (failed_with(ready, ENODATA) && assess().safe_cut < cut) co_return;
  if (ready) ready = co_await parts_.publisher.check(burst.steps, false);
  // Dead daemons' versions may have been undone meanwhile.
  if (!std::ranges::all_of(burst.consumed, [&](Seq seq) { return ledger_.pending().contains(seq); }))
    co_return;
  if (ready) ready = parts_.log.begin(burst);
  if (!ready) co_return co_await hold(ready.error(), attempted);

  term_.setback.reset();
  term_.lost.clear();
  uint64_t bytes = 0;
  for (const Step& step : burst.steps) bytes += step.layout.stored_bytes();
  largest_burst_bytes_ = std::max(largest_burst_bytes_, bytes);
  term_.burst = std::move(burst);
  co_await publish(false);
  if (term_.burst) co_return;
  term_.bursts.forget_up_to(cut);
  co_await parts_.rescue.withdraw();
}

Async<> Drain::await_uploads(const Plan& burst) {
  parts_.staging.start(burst);
  while (!suspended_ && cluster_.is_sequencer()) {
    CO_LET(const bool uploaded, co_await parts_.staging.await(burst, 500ms));
    if (uploaded) break;
    parts_.tree.probe();
  }
  co_return Result<>{};
}

// Returns with the burst still there if this node has been deposed, or the user has given up.
Task<> Drain::publish(bool repeats) {
  const Plan& burst = *term_.burst;
  BurstLog& log = parts_.log;
  const size_t steps = burst.steps.size();
  bool goes_on = true;
  parts_.publisher.begin();
  if (repeats && log.steps_done() < steps) {
    const std::span left = std::span(burst.steps).subspan(log.steps_done());
    const Plan rest{{left.begin(), left.end()}};
    parts_.staging.start(rest);
    goes_on = co_await insist([&] { return parts_.publisher.check(left, true); });
  }
  if (repeats) {
    // Whoever made these changes may not have synced them.
    for (const auto& [directory, time] : burst.directory_times) parts_.tree.note_addition(directory);
    for (const Step& step : burst.steps) parts_.tree.note_addition(parent_of(step.entry));
  }
  if (goes_on && log.steps_done() <= steps) {
    co_await parts_.graveyard.prepare(burst);
    while (goes_on && log.steps_done() < steps) {
      goes_on = co_await insist([&] { return parts_.publisher.perform_next(burst.steps); });
    }
    if (goes_on) goes_on = co_await insist([&] { return parts_.graveyard.complete(burst); });
    if (goes_on) goes_on = co_await insist([&] { return parts_.tree.finish(burst.directory_times); });
    if (goes_on) log.finish_step({});
    if (goes_on) goes_on = co_await insist([&]() -> Async<> { co_return log.commit(); });
  }
  if (goes_on) goes_on = co_await insist([&] { return retire(burst.consumed, true); });
  if (!goes_on) co_return;

  const Plan done = *std::exchange(term_.burst, std::nullopt);
  term_.looked_ahead_at = {};
  co_await rebase(done);
}

Task<bool> Drain::insist(std::function<Async<>()> attempt) {
  for (bool failed = false; cluster_.is_sequencer(); failed = true) {
    const FileTime attempted = file_time_now();
    const auto done = co_await attempt();
    if (done && failed) term_.setback.reset();
    if (done) co_return cluster_.is_sequencer();
    co_await hold(done.error(), attempted);
    if (must_give_up()) break;
  }
  co_return false;
}

// No holder lets go of anything before both journals have it for sure that it is not needed.
Async<> Drain::retire(std::vector<Seq> records, bool published) {
  std::vector<Record> retired;
  for (const Seq seq : records) {
    if (ledger_.pending().contains(seq)) retired.push_back(ledger_.pending().at(seq));
  }
  if (!published) CO_TRY(ledger_.retire(records, parts_.log.erasure()));
  CO_TRY(co_await parts_.log.secure());
  const std::vector<BlobId> spills = co_await parts_.custody.release(std::move(retired), published);
  term_.spills.insert(term_.spills.end(), spills.begin(), spills.end());
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  if (published) CO_TRY(ledger_.retire(records, parts_.log.erasure()));
  parts_.pacer.note_published();
  co_return co_await parts_.replication.flush(false);
}

Task<> Drain::rebase(const Plan& burst) {
  std::map<FileId, FileId> names_by_file;
  for (const Step& step : burst.steps) {
    if (step.kind == Step::Kind::kPut || step.kind == Step::Kind::kPatch)
      names_by_file[file_of(step.entry)] = id_of(step.entry);
  }
  for (const auto& [file, name] : names_by_file) {
    if (ledger_.object(file).value_or(Entry()).content().extents_size() <= kMostDrainedExtents) continue;
    Change change;
    change.mutable_rebase()->set_id(raw(name));
    std::ignore = co_await parts_.sequencer.decree(std::move(change));
  }
}

}  // namespace cistern
