#include "fs/drain/close_barrier.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kLongestWaitForUploads = 500ms;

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

// A version is confirmed only after its `close` has returned.
void CloseBarrier::plan_closing() {
  const Instant began = Clock::now();
  Records records = journal_.pending();
  const Records unconfirmed = records.unconfirmed();
  for (Record record : unconfirmed.all()) {
    record.set_confirmed(record.flushed());
    records.put(record);
  }
  Plan uploads = planner_.plan(records, sequencer_.visible_seq(), {});
  std::erase_if(uploads.steps, [](const Step& step) { return step.background; });
  staging_.start(uploads.steps);
  uploads_ = std::make_shared<const Plan>(std::move(uploads));
  next_plan_ = began + 20 * (Clock::now() - began);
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
  // All ranks close at once, and share the next plan, which takes as long as the backlog is.
  const auto outdated = uploads_;
  co_await cluster_.loop().sleep(next_plan_ - Clock::now());
  if (!may_plan_closing(request.seq())) co_return state;
  if (uploads_ == outdated || !uploads_) plan_closing();

  const auto uploads = uploads_;
  const auto uploaded = co_await staging_.await(uploads->steps, kLongestWaitForUploads, request.seq());
  if (!uploaded && !is_transient(uploaded.error()) && uploaded.error().code != ECANCELED)
    co_return fail(EIO, "{}", uploaded.error().text());
  if (!uploaded) co_await cluster_.loop().sleep(kLongestWaitForUploads);
  state.set_done(uploaded.value_or(false));
  if (state.done()) co_await manifest_.store();
  planner_.cutter().note_writing(FileId{request.directory()}, Clock::now());
  co_return state;
}

}  // namespace cistern::fs
