#include "fs/drain/drain.hpp"

#include "transport/async/task_group.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kTick = 100ms;
// RELEASE follows `close` within microseconds, unless the file is still open somewhere.
constexpr Duration kReleaseDelay = 250ms;
// Then they go ahead of a burst that is not over, as a new run's folder isn't for a long time.
constexpr Duration kLongestWaitOfLogs = 10s;

}  // namespace

Drain::Drain(Term& term, Sequencer& sequencer, const Journal& journal, DrainProgress& progress,
             DrainDemands& demands, BurstPlanner& planner, BurstRunner& runner, StallHandler& stalls,
             GiveUp& give_up, Sweeper& sweeper, const ReplicaMap& replicas, ReplicaScheduler& scheduler,
             PublishLog& log, Staging& staging, UploadDispatcher& dispatcher, StaleUploads& stale,
             WriterRecovery& writer_recovery, Pacer& pacer, DrainInterval& interval)
    : cluster_(term.cluster()),
      term_(term),
      sequencer_(sequencer),
      journal_(journal),
      progress_(progress),
      demands_(demands),
      planner_(planner),
      runner_(runner),
      stalls_(stalls),
      give_up_(give_up),
      sweeper_(sweeper),
      replicas_(replicas),
      scheduler_(scheduler),
      log_(log),
      staging_(staging),
      dispatcher_(dispatcher),
      stale_(stale),
      writer_recovery_(writer_recovery),
      pacer_(pacer),
      interval_(interval) {
  term.on_epoch([this](const Epoch&) { demands_.changed.notify_all(); });
  term.spawn([this] { return run(); });
}

Task<> Drain::run() {
  AsyncCondVar& progressed = sequencer_.progressed();
  while (term_.is_active() && !cluster_.is_installed()) co_await progressed.wait();
  if (term_.is_active()) {
    co_await staging_.take_over();
    progress_.burst = log_.load();
  }
  while (term_.is_active()) {
    progress_.advanced.notify_all();
    if (journal_.pending().empty() && !sweeper_.has_work() && !progress_.burst) {
      progress_.enter(DrainPhase::kIdle);
      demands_.sweep_wanted = false;
      progress_.stall.reset();
      co_await progressed.wait();
    } else if (demands_.is_suspended || !cluster_.has_lease()) {
      progress_.enter(DrainPhase::kPaused);
      co_await demands_.changed.wait(kTick);
    } else {
      progress_.enter(DrainPhase::kDraining);
      co_await advance();
    }
  }
  progress_.enter(DrainPhase::kStopped);
  progress_.advanced.notify_all();
}

Task<> Drain::stall(Error error, FileTime attempted) {
  const bool lasts = !is_transient(error) && journal_.database().health();
  if (term_.is_active() && lasts && !progress_.burst && !log_.is_giving_up())
    co_await runner_.drain_logs(false);
  co_await stalls_.hold(std::move(error), attempted);
}

Task<> Drain::give_up() {
  const FileTime attempted = file_time_now();
  while (term_.is_active() && !replicas_.is_complete()) co_await demands_.changed.wait(kTick);
  progress_.enter(DrainPhase::kGivingUp);
  const auto settled = co_await give_up_.run();
  progress_.enter(DrainPhase::kDraining);
  if (settled) co_return;
  if (is_transient(settled.error())) demands_.given_up = 0;
  if (!is_transient(settled.error())) demands_.give_up_failed = attempted;
  co_await stall(settled.error(), attempted);
}

Task<> Drain::advance() {
  if (stalls_.must_give_up()) co_return co_await give_up();
  if (progress_.burst) co_return co_await runner_.publish(true);
  const FileTime attempted = file_time_now();
  planner_.note_new_records();
  const Seq complete = planner_.cutter().cut(Clock::now());
  const bool holds_back = interval_.holds_back() && replicas_.lost().empty();
  Seq cut = std::min(std::max({holds_back ? 0 : complete, demands_.forced, planner_.settled()}),
                     sequencer_.visible_seq());
  if (planner_.has_work(cut)) co_await settle(cut);
  // Until all members have answered, nobody can tell what is lost.
  if (!term_.is_active() || !replicas_.is_complete() ||
      (planner_.has_work(cut) && planner_.settled() < cut)) {
    co_await demands_.changed.wait(kTick / 10);
    co_return;
  }
  const LossReport losses = planner_.assess();
  cut = std::min(cut, losses.safe_cut);
  if (planner_.has_work(cut) && !pacer_.awaits_turn()) co_return co_await run_burst(cut, losses);

  // One that is waited for comes after the records that are, which may be the last to need a hidden file.
  if (demands_.sweep_wanted ? !planner_.has_work(std::min(demands_.forced, losses.safe_cut))
                            : sweeper_.is_due())
    co_await sweeper_.sweep();
  if (!losses.files.empty() && !planner_.has_work(losses.safe_cut))
    co_return co_await stall(planner_.describe(losses), attempted);
  if (!losses.files.empty()) demands_.forced = std::max(demands_.forced, losses.safe_cut);
  if (demands_.is_asked_to_give_up() && demands_.user_gives_up && !planner_.has_work(demands_.forced)) {
    if (const LossReport of_open = planner_.assess(true); !of_open.files.empty())
      co_return co_await stall(planner_.describe(of_open), attempted);
  }
  progress_.clear_stall();
  const bool is_waiting = !journal_.pending().empty() &&
                          (file_time_now() - journal_.pending().front().time()) * 1ns > kLongestWaitOfLogs;
  if (holds_back || is_waiting) co_await let_logs_through();
  // Else it would send what the job is about to delete.
  if (!interval_.is_set()) co_await runner_.upload_ahead(losses);
  progress_.advanced.notify_all();
  if (pacer_.awaits_turn() || !planner_.has_work(std::min(demands_.forced, sequencer_.visible_seq())))
    co_await demands_.changed.wait(kTick);
}

Task<> Drain::run_burst(Seq cut, const LossReport& losses) {
  Plan burst = planner_.plan(journal_.pending(), cut, losses);
  const FileTime began = file_time_now();
  FileTime saved_at = 0;
  for (const Step& step : burst.steps) {
    if (step.kind == Step::Kind::kPut && !step.background) saved_at = std::max(saved_at, step.entry.ctime());
  }
  const auto drained = co_await runner_.run(std::move(burst), cut);
  if (!drained) co_return co_await stall(drained.error(), began);
  // One without a new file must not put the next checkpoint off.
  if (saved_at != 0 && !planner_.has_work(cut)) interval_.note_drained(began, saved_at);
}

Task<> Drain::let_logs_through() {
  if (Clock::now() < logs_due_ || journal_.last_seq() == logs_seen_) co_return;
  // Their confirmations may yet be on the way.
  logs_seen_ = journal_.pending().with(Records::Trait::kUnconfirmed).empty() ? sequencer_.visible_seq() : 0;
  co_await runner_.drain_logs(true);
  logs_due_ = Clock::now() + BurstCutter::kPause;
}

// A closed file whose confirmation is still on its way must not be overtaken by its marker.
Task<> Drain::settle(Seq cut) {
  const auto origins_after = [&](Seq from) {
    std::set<Rank> origins;
    const Records unconfirmed = journal_.pending().unconfirmed();
    for (const Record& record : unconfirmed.between(from, cut)) {
      if (record.flushed()) origins.insert(Rank{record.origin()});
    }
    return std::vector(origins.begin(), origins.end());
  };
  for (Backoff backoff(1ms); backoff.total() < kReleaseDelay && !origins_after(planner_.settled()).empty();)
    co_await cluster_.loop().sleep(backoff.next());

  const Settle request;
  for (const Rank origin : origins_after(0)) {
    const auto settled = co_await stalls_.retry([&]() -> Async<> {
      auto answered = co_await cluster_.call_with_retry(origin, request);
      co_return cluster_.is_member(origin) ? answered : Result<>{};
    });
    if (!settled) co_return;
  }
  std::ignore = writer_recovery_.confirm_closed();  // The error is sticky.
  planner_.note_settled(cut);
}

Result<> Drain::may_leave(Rank rank) {
  if (!replicas_.is_complete() || !scheduler_.check_originals(rank)) return fail(EBUSY);
  const auto closing = replicas_.last_closing_for(rank);
  if (!closing) return fail(EBUSY);
  const Seq needed = std::max(*closing, replicas_.last_depending_on(rank, false));
  if (!planner_.has_work(needed) && (rank == cluster_.self() || dispatcher_.release(rank))) return {};
  if (planner_.has_work(needed)) demands_.forced = std::max(demands_.forced, needed);
  pacer_.hurry(Pacing::WAITED_FOR);
  return fail(EBUSY);
}

Async<> Drain::suspend() {
  const TaskGroup::Guard guard = term_.enter();
  demands_.is_suspended = true;
  demands_.changed.notify_all();
  for (const Instant deadline = Clock::now() + 1s; progress_.is_busy();) {
    if (progress_.stall && Clock::now() > deadline)
      co_return fail(EBUSY, "{}", progress_.stall->error.text());
    co_await progress_.advanced.wait(100ms);
  }
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);

  const Plan nothing;
  // A successor goes on with the uploads that are complete.
  if (!cluster_.epoch().has_follower()) co_await staging_.discard_unneeded(nothing, UINT64_MAX);
  if (cluster_.epoch().members_size() == 1) co_await stale_.search();
  co_await sweeper_.sweep();

  co_return Result<>{};
}

void Drain::resume() {
  demands_.is_suspended = false;
  runner_.forget_uploads_ahead();
  demands_.changed.notify_all();
}

}  // namespace cistern::fs
