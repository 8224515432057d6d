// The wait of a `close` near the job's end.

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

constexpr Duration kLongestWaitForUploads = 500ms;

}  // namespace

bool Drain::may_plan_closing(Seq closing) const {
  return parts_.sequencer.in_office() && term_.taken_over && !term_.burst && !suspended_ && !settling_ &&
         parts_.custody.is_complete() && parts_.sequencer.visible_seq() >= closing;
}

// A version is confirmed only after its `close` has returned.
void Drain::plan_closing() {
  const Instant began = Clock::now();
  Records records = ledger_.pending();
  for (auto& [seq, record] : records) {
    if (is_unconfirmed(record) && record.flushed()) record.set_confirmed(true);
  }
  Plan uploads = plan(records, parts_.sequencer.visible_seq(), {});
  std::erase_if(uploads.steps, [](const Step& step) { return step.background; });
  parts_.staging.start(uploads);
  term_.closing = std::make_shared<const Plan>(std::move(uploads));
  term_.next_closing_plan = began + 20 * (Clock::now() - began);
}

Async<UploadState> Drain::on_await_uploads(const AwaitUploads& request) {
  if (!parts_.sequencer.in_office()) co_return fail(kWrongNode);
  if (term_.setback && term_.setback->is_lasting())
    co_return fail(EIO, "a file that is closed near the job's end can't drain: {}",
                   term_.setback->error.text());
  // The rest of its checkpoint comes only after this wait.
  note_new_records();
  term_.bursts.note_writing(FileId{request.directory()}, Clock::now());

  UploadState state;
  if (!may_plan_closing(request.seq())) {
    co_await cluster_.loop().sleep(10ms);
    co_return state;
  }
  // All ranks close at once, and share the next plan, which takes as long as the backlog is.
  const auto outdated = term_.closing;
  co_await cluster_.loop().sleep(term_.next_closing_plan - Clock::now());
  if (!may_plan_closing(request.seq())) co_return state;
  if (term_.closing == outdated || !term_.closing) plan_closing();

  const auto uploads = term_.closing;
  const auto uploaded = co_await parts_.staging.await(*uploads, kLongestWaitForUploads, request.seq());
  if (!uploaded && !is_transient(uploaded.error()) && uploaded.error().code != ECANCELED)
    co_return fail(EIO, "{}", uploaded.error().text());
  if (!uploaded) co_await cluster_.loop().sleep(kLongestWaitForUploads);
  state.set_done(uploaded.value_or(false));
  term_.bursts.note_writing(FileId{request.directory()}, Clock::now());
  co_return state;
}

}  // namespace cistern
