#include "fs/drain/burst_runner.hpp"
#include "fs/drain/plan/log_selection.hpp"

namespace cistern::fs {
namespace {

// Every change to a file costs as much as its list of extents is long.
constexpr int kMaxDrainedExtents = 256;
// A plan takes several times the memory of its records.
constexpr size_t kMaxFilesAhead = 4096;

}  // namespace

Async<> BurstRunner::run(Plan burst, Seq cut) {
  co_await staging_.discard_unneeded(burst, cut);
  auto ready = co_await upload_what_fits(burst, cut);
  if (demands_.is_suspended || !term_.is_active() || pacer_.awaits_turn()) co_return Result<>{};
  // That is for the next round to judge, as a whole.
  if (failed_with(ready, ErrorKind::kDataLost) && planner_.assess().safe_cut < cut) co_return Result<>{};
  if (ready) co_await sequencer_.catch_up_homes();
  if (ready) ready = co_await check_.check(burst.steps, false);
  if (ready) ready = co_await log_.store_early_steps(burst);
  if (ready) ready = co_await manifest_.withdraw();
  if (!term_.is_active() || !is_pending(burst)) co_return Result<>{};
  if (ready) ready = log_.begin(burst);
  CO_TRY(ready);
  progress_.clear_stall();
  progress_.unfitting_bytes = 0;
  progress_.largest_burst_bytes = std::max(progress_.largest_burst_bytes, burst.bytes());
  progress_.burst = std::move(burst);
  co_await publish(false);
  if (progress_.burst) co_return Result<>{};
  planner_.cutter().forget_up_to(cut);
  co_await rescue_.withdraw();
  co_return Result<>{};
}

// Dead daemons' versions may have been undone since it was planned.
bool BurstRunner::is_pending(const Plan& burst) const {
  return std::ranges::all_of(burst.consumed, [&](Seq seq) { return journal_.pending().contains(seq); });
}

// If the store is full, it shortens the burst.
Async<> BurstRunner::upload_what_fits(Plan& burst, Seq& cut) {
  for (;;) {
    const auto uploaded = co_await await_uploads(burst, false);
    if (uploaded || !is_out_of_space(uploaded.error()) || !term_.is_active()) co_return uploaded;
    const auto earlier = planner_.earlier_cut(burst, cut);
    if (earlier) burst = planner_.plan(journal_.pending(), cut = *earlier, {});
    co_await staging_.discard_unneeded(burst, UINT64_MAX);
    progress_.unfitting_bytes = burst.bytes() - std::min(burst.bytes(), staging_.uploaded_bytes());
    if (!earlier) co_return uploaded;
  }
}

Async<> BurstRunner::await_uploads(const Plan& burst, bool are_logs) {
  staging_.start(burst.steps);
  // Logs go on while the job waits for its turn.
  while (!demands_.is_suspended && term_.is_active() && (are_logs || !pacer_.awaits_turn())) {
    CO_LET(const bool uploaded, co_await staging_.await(burst.steps, 500ms));
    if (uploaded) break;
    tree_.probe();
  }
  co_return Result<>{};
}

Task<> BurstRunner::publish(bool repeats) {
  const Plan& burst = *progress_.burst;

  const size_t steps = burst.steps.size();
  bool goes_on = true;
  publisher_.begin();
  if (repeats && log_.steps_done() < steps) {
    const std::span left = std::span(burst.steps).subspan(log_.steps_done());
    staging_.start(left);
    goes_on = co_await stalls_.retry([&] { return check_.check(left, true); });
  }
  if (repeats) {
    // Whoever made these changes may not have synced them.
    for (const auto& [directory, time] : burst.directory_times) tree_.note_addition(directory);
    for (const Step& step : burst.steps) tree_.note_addition(parent_of(step.entry));
  }
  if (goes_on && log_.steps_done() <= steps) {
    co_await unlinked_files_.prepare(burst);
    while (goes_on && log_.steps_done() < steps) {
      goes_on = co_await stalls_.retry([&] { return publisher_.perform_next(burst.steps); });
    }
    if (goes_on) goes_on = co_await stalls_.retry([&] { return unlinked_files_.complete(burst); });
    if (goes_on) goes_on = co_await stalls_.retry([&] { return tree_.finish(burst.directory_times); });
    if (goes_on) log_.finish_steps();
    if (goes_on) goes_on = co_await stalls_.retry([&]() -> Async<> { co_return log_.commit(); });
  }
  if (goes_on) goes_on = co_await stalls_.retry([&] { return retire(burst.consumed, true); });
  if (!goes_on) co_return;

  const Plan done = *std::exchange(progress_.burst, std::nullopt);
  forget_uploads_ahead();
  co_await rebase(done);
}

// No holder lets go of anything before both journals have it for sure that it is not needed.
Async<> BurstRunner::retire(std::vector<Seq> records, bool published) {
  Records retired = journal_.pending().select(records);
  if (!published) CO_TRY(co_await manifest_.withdraw());
  if (!published) CO_TRY(journal_.retire(records, log_.erasure()));
  CO_TRY(co_await log_.secure());
  const std::vector<BlobId> spills = co_await tracker_.release(std::move(retired), published);
  sweeper_.add_spills(spills);
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  if (published) CO_TRY(journal_.retire(records, log_.erasure()));
  pacer_.note_published();
  co_return co_await replication_.flush(false);
}

Task<> BurstRunner::rebase(const Plan& burst) {
  std::map<FileId, FileId> names_by_file;
  for (const Step& step : burst.steps) {
    // A put has all of its file's extents.
    if (step.kind == Step::Kind::kPatch ||
        (step.kind == Step::Kind::kPut && step.layout.extent_count() > kMaxDrainedExtents))
      names_by_file[file_of(step.entry)] = id_of(step.entry);
  }
  for (const auto& [file, name] : names_by_file) {
    if (journal_.object(file).value_or(Entry()).content().extents_size() <= kMaxDrainedExtents) continue;
    Change change;
    change.mutable_rebase()->set_id(raw(name));
    std::ignore = co_await sequencer_.submit_internal(std::move(change));
  }
}

Task<> BurstRunner::upload_ahead(const LossReport& losses) {
  const Seq cut = sequencer_.visible_seq();
  const Instant began = Clock::now();
  if (began < next_look_ahead_ || !losses.files.empty() || planner_.has_job_precedence()) co_return;
  const auto changes = look_ahead_.next(journal_.pending(), cut, kMaxFilesAhead);
  // Looking through a long backlog over and over must not take the loop from the job.
  next_look_ahead_ = began + 20 * (Clock::now() - began);
  if (!changes) co_return;

  Plan ahead = planner_.plan(changes->records, cut, losses);
  // A log will have grown again by the end of the burst.
  std::erase_if(ahead.steps, [](const Step& step) { return step.background; });
  staging_.start(ahead.steps);
  co_await staging_.discard_unneeded(ahead, cut, &changes->files);
}

Task<> BurstRunner::drain_logs(bool may_make) {
  const std::vector<Seq> gone = replicas_.lost();
  const Records logs = select_logs(
      journal_.pending(), sequencer_.visible_seq(), {gone.begin(), gone.end()}, may_make, [&](FileId file) {
        return planner_.is_published(file) ? std::optional(tree_.present(file)->base().size()) : std::nullopt;
      });
  Plan lines = planner_.plan(logs, UINT64_MAX, {});
  if (lines.steps.empty()) co_return;
  Result<> unhindered;
  // A new log's upload must not hold all else up once its burst has begun.
  if (may_make) unhindered = co_await await_uploads(lines, true);
  if (unhindered) co_await sequencer_.catch_up_homes();
  if (unhindered) unhindered = co_await check_.check(lines.steps, false);
  if (unhindered) unhindered = co_await log_.store_early_steps(lines);
  if (!unhindered || demands_.is_suspended || !is_pending(lines) || !log_.begin(lines)) co_return;
  if (may_make) planner_.note_logs_overtaking();
  progress_.burst = std::move(lines);
  co_await publish(false);
}

}  // namespace cistern::fs
