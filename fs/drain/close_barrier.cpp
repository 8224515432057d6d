#include "fs/drain/close_barrier.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kLongestWaitForUploads = 500ms;
constexpr size_t kLongBacklog = 1000;
constexpr size_t kClosesWithLongManifest = 100;

}  // namespace

CloseBarrier::CloseBarrier(Term& term, const Sequencer& sequencer, const Journal& journal,
                           const DrainProgress& progress, const DrainDemands& demands, BurstPlanner& planner,
                           const ReplicaMap& replicas, Staging& staging, DrainManifest& manifest)
    : cluster_(term.cluster()),
      term_(term),
      sequencer_(sequencer),
      journal_(journal),
      progress_(progress),
      demands_(demands),
      planner_(planner),
      replicas_(replicas),
      staging_(staging),
      manifest_(manifest) {
  term.serve(this, &CloseBarrier::on_await_uploads);
}

bool CloseBarrier::may_plan_closing(Seq closing) const {
  return term_.holds_lease() && progress_.phase() != DrainPhase::kTakingOver && !progress_.burst &&
         !demands_.is_suspended && progress_.phase() != DrainPhase::kReverting && replicas_.is_complete() &&
         sequencer_.visible_seq() >= closing;
}

// Only what has changed or is not yet uploaded, or each `close` would take as long as the backlog is.
void CloseBarrier::plan_closing() {
  const Instant began = Clock::now();
  std::unordered_set<FileId> files(look_ahead_.open_files().begin(), look_ahead_.open_files().end());
  for (const Step& step : uploads_->steps) {
    if (step.entry.content_seq() > uploads_->done_up_to) files.insert(file_of(step.entry));
  }
  auto changes = look_ahead_.next(journal_.pending(), sequencer_.visible_seq(), SIZE_MAX, std::move(files));
  Records records = changes ? std::move(changes->records) : Records();
  // A version is confirmed only after its `close` has returned.
  const Records unconfirmed = records.unconfirmed();
  for (Record record : unconfirmed.all()) {
    record.set_confirmed(record.flushed());
    records.put(record);
  }
  std::vector<Step> steps = planner_.plan(records, sequencer_.visible_seq(), {}).steps;
  std::erase_if(steps, [](const Step& step) { return step.background; });
  staging_.start(steps);
  std::erase_if(steps, [](const Step& step) { return step.kind != Step::Kind::kPut; });
  uploads_ = std::make_shared<Uploads>(std::move(steps));
  next_plan_ = began + 4 * (Clock::now() - began);
}

// It takes as long as the backlog is, so a node that closes file after file leaves it to the background.
bool CloseBarrier::is_worth_a_manifest(Seq closing) {
  if (journal_.pending().size() <= kLongBacklog) closes_.clear();
  const auto record = journal_.pending().find(closing);
  return !record || ++closes_[record->origin()] <= kClosesWithLongManifest;
}

Async<UploadState> CloseBarrier::on_await_uploads(const AwaitUploads& request) {
  if (progress_.stall && progress_.stall->is_lasting())
    co_return fail(EIO, "a file that is closed near the job's end can't drain: {}",
                   progress_.stall->error.text());
  // The rest of its checkpoint comes only after this wait.
  planner_.note_new_records();
  planner_.cutter().note_writing(FileId{request.directory()}, Clock::now());

  UploadState state;
  if (!may_plan_closing(request.seq())) {
    co_await cluster_.loop().sleep(10ms);
    co_return state;
  }
  // All ranks close at once, and share the next plan.
  const auto outdated = uploads_;
  co_await cluster_.loop().sleep(next_plan_ - Clock::now());
  if (!may_plan_closing(request.seq())) co_return state;
  if (uploads_ == outdated) plan_closing();

  const auto uploads = uploads_;
  const auto uploaded = co_await staging_.await(uploads->steps, kLongestWaitForUploads, request.seq());
  if (!uploaded && !is_transient(uploaded.error()) && uploaded.error().code != ECANCELED)
    co_return fail(EIO, "{}", uploaded.error().text());
  if (!uploaded) co_await cluster_.loop().sleep(kLongestWaitForUploads);
  state.set_done(uploaded.value_or(false));
  if (state.done()) uploads->done_up_to = std::max(uploads->done_up_to, request.seq());
  if (state.done() && is_worth_a_manifest(request.seq())) co_await manifest_.store();
  planner_.cutter().note_writing(FileId{request.directory()}, Clock::now());
  co_return state;
}

}  // namespace cistern::fs
