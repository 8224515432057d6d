// One burst, from its uploads to the end of its records.

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

// Every change to a file costs as much as its list of extents is long.
constexpr int kMostDrainedExtents = 256;

uint64_t bytes_of(const Plan& burst) {
  uint64_t bytes = 0;
  for (const Step& step : burst.steps) bytes += step.layout.stored_bytes();
  return bytes;
}

}  // namespace

Task<> Drain::drain_burst(Plan burst, Seq cut) {
  const FileTime attempted = file_time_now();
  co_await parts_.staging.discard_unneeded(burst, cut);
  auto ready = co_await upload_what_fits(burst, cut);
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
  term_.unfitting_bytes = 0;
  largest_burst_bytes_ = std::max(largest_burst_bytes_, bytes_of(burst));
  term_.burst = std::move(burst);
  co_await publish(false);
  if (term_.burst) co_return;
  term_.bursts.forget_up_to(cut);
  co_await parts_.rescue.withdraw();
}

// The shortest burst that is worth publishing by itself: up to the first deletes that make room, or up to the
// checkpoint that does not fit, or to the last, which may have taken its room.
std::optional<Seq> Drain::earlier_cut(const Plan& unfitting, Seq cut) const {
  const Records& pending = ledger_.pending();
  const Step* const failed = parts_.staging.first_failure(unfitting);
  // It might need a version that is lost, and that only a later record makes unnecessary.
  if (failed == nullptr || !parts_.custody.lost().empty()) return std::nullopt;
  // Unlike a temporary file or a log.
  const auto may_be_shard = [&](uint64_t size) { return 8 * size >= failed->layout.size(); };
  std::set<Seq> cuts;
  bool makes_room = false;
  for (auto item = pending.begin(); item != pending.upper_bound(cut) && cuts.empty(); ++item) {
    const Record& record = item->second;
    const Entry& entry = record.entry();
    if (makes_room && record.kind() != Record::REMOVE && !record.background()) cuts.insert(record.seq() - 1);
    if (record.kind() == Record::REMOVE && is_file(entry) && entry.content().size() > 0)
      makes_room = makes_room || may_be_shard(entry.content().size()) || parts_.tree.present(id_of(entry));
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

// If the store is full, it shortens the burst.
Async<> Drain::upload_what_fits(Plan& burst, Seq& cut) {
  for (;;) {
    const auto uploaded = co_await await_uploads(burst);
    if (uploaded || !is_out_of_space(uploaded.error()) || !cluster_.is_sequencer()) co_return uploaded;
    const auto earlier = earlier_cut(burst, cut);
    if (earlier) burst = plan(ledger_.pending(), cut = *earlier, {});
    co_await parts_.staging.discard_unneeded(burst, UINT64_MAX);
    term_.unfitting_bytes = bytes_of(burst) - std::min(bytes_of(burst), parts_.staging.uploaded_bytes());
    if (!earlier) co_return uploaded;
  }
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
