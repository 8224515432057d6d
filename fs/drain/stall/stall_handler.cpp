#include "fs/drain/stall/stall_handler.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

// After this the job is told.
constexpr Duration kLongStall = 10s;
// A call on the store that takes longer is reported.
constexpr Duration kHung = 3s;
constexpr size_t kMaxNamesInStatus = 1000;

}  // namespace

StallHandler::StallHandler(Term& term, const Journal& journal, DrainProgress& progress, DrainDemands& demands,
                           const BurstPlanner& planner, const PublishLog& log, const BackingTree& tree,
                           Rescue& rescue, Reclaimer& reclaimer)
    : cluster_(term.cluster()),
      term_(term),
      journal_(journal),
      progress_(progress),
      demands_(demands),
      planner_(planner),
      log_(log),
      tree_(tree),
      rescue_(rescue),
      reclaimer_(reclaimer) {
  term.spawn([this] { return watch(); });
}

Task<> StallHandler::hold(Error error, FileTime attempted) {
  if (!term_.is_active()) co_return;
  if (!is_transient(error) && journal_.database().health()) {
    const LossReport losses = planner_.assess();
    const auto copied = co_await rescue_.copy(losses);
    progress_.is_unsynced_tail = losses.is_unsynced_tail && error.kind == ErrorKind::kDataLost;
    progress_.lost.clear();
    for (const FileId file : rescue_.lost()) {
      if (progress_.lost.size() < kMaxNamesInStatus) progress_.lost.push_back(journal_.describe(file));
    }
    error.message = error.text();
    if (!copied) error.message += fmt::format(" (no rescue copies could be made: {})", copied.error().text());
    if (copied && !rescue_.folder().empty())
      error.message += fmt::format(" (the undrained files are also in {})", rescue_.folder());
  }
  if (is_out_of_space(error) && journal_.database().health() && !log_.is_giving_up()) {
    co_await make_room();
    error.message = error.text() + "; free some space on the backing store";
    if (reclaimer_.has_any()) {
      error.message +=
          ", or let what the job has since deleted or overwritten go first, with `cistern drain --make-room` "
          "(in a dead job, `recover --make-room`)";
    }
  }
  if (!progress_.stall || progress_.stall->error.text() != error.text())
    spdlog::error("the drain is held up: {}", error.text());
  if (!progress_.stall) backoff_.reset();
  const Duration pause = backoff_.next();
  progress_.stall = {std::move(error), attempted};
  progress_.advanced.notify_all();
  if (log_.is_giving_up() || (!must_give_up() && demands_.retry_asked <= attempted))
    co_await demands_.changed.wait(pause);
}

Task<bool> StallHandler::retry(std::function<Async<>()> attempt) {
  for (bool failed = false; term_.is_active(); failed = true) {
    const FileTime attempted = file_time_now();
    const auto done = co_await attempt();
    if (done && failed) progress_.stall.reset();
    if (done) co_return term_.is_active();
    co_await hold(done.error(), attempted);
    if (must_give_up()) break;
  }
  co_return false;
}

// One group at each attempt, so that no more goes than must.
Task<> StallHandler::make_room() {
  if (Clock::now() >= demands_.room.lapses || Clock::now() < demands_.room.resumes ||
      !demands_.room.refusal.empty())
    co_return;
  const FileTime asked = demands_.room.since;
  auto removed = co_await reclaimer_.remove_next(progress_.unfitting_bytes, demands_.room.force);
  if (removed) demands_.room.removed.merge(removed->paths);
  // Some stores take a while to free the space.
  if (removed && removed->bytes >= progress_.unfitting_bytes)
    demands_.room.resumes = Clock::now() + kLongStall;
  const bool may_be_enough = !demands_.room.removed.empty() && !reclaimer_.has_any();
  if (!removed && !is_transient(removed.error()) && !may_be_enough && demands_.room.since == asked)
    demands_.room.refusal = "can't make room: " + removed.error().text();
}

Task<> StallHandler::watch() {
  for (Instant unhindered = Clock::now(); term_.is_active(); co_await cluster_.epoch_changed().wait(500ms)) {
    const std::string cause = obstacle();
    if (cause.empty()) {
      unhindered = Clock::now() - tree_.longest_call();
      cluster_.alerts().withdraw(Alerts::Kind::kDrain);
    } else if (Clock::now() - unhindered > kLongStall) {
      const bool lasts = progress_.stall && progress_.stall->is_lasting();
      const std::string_view remedy = lasts ? "or else `cistern drain --give-up` lets the rest through"
                                            : "nothing is lost, and it goes on once that is mended";
      cluster_.alerts().raise(Alerts::Kind::kDrain, fmt::format("nothing drains: {}; {}", cause, remedy));
    }
  }
  cluster_.alerts().withdraw(Alerts::Kind::kDrain);
}

bool StallHandler::must_give_up() const {
  const auto& stall = progress_.stall;
  return log_.is_giving_up() || (stall && stall->is_lasting() && demands_.is_asked_to_give_up() &&
                                 stall->attempted >= demands_.give_up_asked);
}

std::string StallHandler::obstacle() const {
  const bool lasts = progress_.stall && progress_.stall->is_lasting();
  if (lasts || tree_.longest_call() <= kHung || journal_.pending().empty())
    return progress_.stall ? progress_.stall->error.text() : "";
  const size_t step = log_.steps_done();
  const bool publishes = progress_.burst && step < progress_.burst->steps.size();
  const Entry entry = publishes ? progress_.burst->steps[step].entry : journal_.pending().front().entry();
  return fmt::format("can't drain {}: the backing store does not answer", journal_.describe(id_of(entry)));
}

}  // namespace cistern::fs
