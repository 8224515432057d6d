#include "fs/drain/drain.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr Duration kTick = 100ms;
// RELEASE follows `close` within microseconds, unless the file is still open somewhere.
constexpr Duration kReleaseDelay = 250ms;
constexpr Duration kSweepInterval = 2s;

}  // namespace

Drain::Drain(Cluster& cluster, Parts parts)
    : cluster_(cluster),
      parts_(parts),
      ledger_(parts.ledger),
      wanted_(cluster.loop()),
      advanced_(cluster.loop()) {
  cluster.rpc().serve(this, &Drain::on_await);
  cluster.rpc().serve(this, &Drain::on_writing);
  cluster.rpc().serve(this, &Drain::on_await_uploads);
  cluster.on_epoch([this](const Epoch& before) {
    if (cluster_.epoch().term() != before.term() && cluster_.is_sequencer())
      term_ = {.inherited = ledger_.last_seq()};
    wanted_.notify_all();
  });
}

Task<> Drain::run() {
  for (;;) {
    while (!cluster_.is_sequencer()) co_await cluster_.epoch_changed().wait();
    tasks_ += 4;
    cluster_.loop().spawn([this] { return watch_setbacks(); });
    cluster_.loop().spawn([this] { return watch_records(); });
    cluster_.loop().spawn([this] { return watch_members(); });
    co_await serve_term();
    parts_.staging.abandon_all();
    parts_.rescue.forget();
    --tasks_;
  }
}

// Bursts are told apart by when records arrive, so that is noted even while one is being published.
Task<> Drain::watch_records() {
  while (cluster_.is_sequencer()) {
    note_new_records();
    co_await parts_.sequencer.progressed().wait();
  }
  --tasks_;
}

Task<> Drain::watch_members() {
  while (cluster_.is_sequencer()) {
    const uint64_t epoch = cluster_.epoch().number();
    if (term_.orphans_settled == epoch || !parts_.sequencer.is_installed()) {
      co_await cluster_.epoch_changed().wait();
      continue;
    }
    std::ignore = parts_.orphans.confirm_closed();
    // Its spills were in no record yet.
    const auto has_restarted = [](const Member& member) { return member.start() > 1 || member.since() > 0; };
    if (!cluster_.epoch().lost().empty() || std::ranges::any_of(cluster_.epoch().members(), has_restarted))
      parts_.staging.suspect_litter(kRoot);
    const auto is_new = [&](const Member& member) { return member.joined() > term_.orphans_settled; };
    Result<std::vector<BlobId>> spills;
    if (std::ranges::any_of(cluster_.epoch().members(), is_new))
      spills = co_await parts_.orphans.undo_unfinished();
    if (spills) term_.spills.insert(term_.spills.end(), spills->begin(), spills->end());
    if (spills) term_.orphans_settled = epoch;
    if (!spills) co_await cluster_.epoch_changed().wait(kTick);
    advanced_.notify_all();
    parts_.sequencer.progressed().notify_all();
  }
  --tasks_;
}

Task<> Drain::serve_term() {
  Signal& progressed = parts_.sequencer.progressed();
  busy_ = true;
  while (cluster_.is_sequencer() && !parts_.sequencer.is_installed()) co_await progressed.wait();
  if (cluster_.is_sequencer()) {
    co_await parts_.staging.take_over();
    term_.burst = parts_.log.load();
    term_.taken_over = true;
  }
  while (cluster_.is_sequencer()) {
    busy_ = false;
    advanced_.notify_all();
    if (ledger_.pending().empty() && !needs_sweep() && !term_.burst) {
      term_.sweep_wanted = false;
      term_.setback.reset();
      co_await progressed.wait();
    } else if (suspended_ || !cluster_.has_lease()) {
      co_await wanted_.wait(kTick);
    } else {
      busy_ = true;
      co_await advance();
    }
  }
  busy_ = false;
  advanced_.notify_all();
}

void Drain::note_new_records() {
  term_.bursts.set_hurried(parts_.endgame.is_on());
  const Records& pending = ledger_.pending();
  for (auto item = pending.upper_bound(term_.noted); item != pending.end(); ++item) {
    term_.bursts.note(item->second, Clock::now());
    if (item->first > term_.inherited) parts_.pacer.note(item->second);
  }
  term_.noted = ledger_.last_seq();
}

bool Drain::has_work(Seq cut) const {
  for (const auto& [seq, record] : ledger_.pending()) {
    if (seq > cut) break;
    if (seq > term_.settled || !is_unconfirmed(record)) return true;
  }
  return false;
}

bool Drain::needs_sweep() const {
  return term_.is_sweeping || !parts_.graveyard.empty() || parts_.staging.has_litter() ||
         !term_.spills.empty();
}

Task<> Drain::advance() {
  const FileTime attempted = file_time_now();
  if (must_give_up()) {
    while (cluster_.is_sequencer() && !parts_.custody.is_complete()) co_await wanted_.wait(kTick);
    term_.is_giving_up = true;
    const auto settled = co_await give_up();
    term_.is_giving_up = false;
    if (settled) co_return;
    if (is_transient(settled.error())) term_.given_up = 0;
    if (!is_transient(settled.error())) term_.give_up_failed = attempted;
    co_await hold(settled.error(), attempted);
    co_return;
  }
  if (term_.burst) co_return co_await publish(true);

  note_new_records();
  Seq cut = std::min(std::max({term_.bursts.cut(Clock::now()), term_.forced, term_.settled}),
                     parts_.sequencer.visible_seq());
  if (has_work(cut)) co_await settle(cut);
  // Until all members have answered, nobody can tell what is lost.
  if (!cluster_.is_sequencer() || !parts_.custody.is_complete() || (has_work(cut) && term_.settled < cut)) {
    co_await wanted_.wait(kTick / 10);
    co_return;
  }
  const Losses losses = assess();
  cut = std::min(cut, losses.safe_cut);
  if (has_work(cut)) co_return co_await drain_burst(plan(ledger_.pending(), cut, losses), cut);

  // One that is waited for comes after the records that are, which may be the last to need a hidden file.
  if (term_.sweep_wanted ? !has_work(std::min(term_.forced, losses.safe_cut))
                         : Clock::now() >= term_.next_sweep && needs_sweep())
    co_await sweep();
  if (!losses.files.empty() && !has_work(losses.safe_cut))
    co_return co_await hold(describe(losses), attempted);
  if (!losses.files.empty()) term_.forced = std::max(term_.forced, losses.safe_cut);
  if (is_asked_to_give_up() && term_.user_gives_up && !has_work(term_.forced)) {
    if (const Losses of_open = assess(true); !of_open.files.empty())
      co_return co_await hold(describe(of_open), attempted);
  }
  term_.setback.reset();
  term_.lost.clear();
  co_await upload_ahead(losses);
  advanced_.notify_all();
  if (!has_work(std::min(term_.forced, parts_.sequencer.visible_seq()))) co_await wanted_.wait(kTick);
}

// A closed file whose confirmation is still on its way must not be overtaken by its marker.
Task<> Drain::settle(Seq cut) {
  const auto origins_after = [&](Seq from) {
    std::set<Rank> origins;
    const Records& pending = ledger_.pending();
    for (auto item = pending.upper_bound(from); item != pending.end() && item->first <= cut; ++item) {
      if (is_unconfirmed(item->second) && item->second.flushed()) origins.insert(Rank{item->second.origin()});
    }
    return std::vector(origins.begin(), origins.end());
  };
  for (Duration pause = 1ms; pause < kReleaseDelay && !origins_after(term_.settled).empty(); pause *= 2)
    co_await cluster_.loop().sleep(pause);

  const Settle request;
  for (const Rank origin : origins_after(0)) {
    const auto settled = co_await insist([&]() -> Async<> {
      auto answered = co_await cluster_.insist(origin, request);
      co_return cluster_.is_member(origin) ? answered : Result<>{};
    });
    if (!settled) co_return;
  }
  std::ignore = parts_.orphans.confirm_closed();  // The error is sticky.
  term_.settled = std::max(term_.settled, cut);
}

Plan Drain::plan(const Records& records, Seq cut, const Losses& losses) const {
  const Publisher& publisher = parts_.publisher;
  Plan planned =
      plan_burst(records, cut, [&](FileId file) { return publisher.has_landed(file); }, losses.has_outdated);
  for (Step& step : planned.steps) {
    if (step.kind == Step::Kind::kPut && publisher.must_write_in_place(step.entry))
      step.kind = Step::Kind::kPatch;
  }
  return planned;
}

Task<> Drain::upload_ahead(const Losses& losses) {
  const Seq cut = parts_.sequencer.visible_seq();
  const Instant began = Clock::now();
  if (began < term_.next_look_ahead || !losses.files.empty()) co_return;
  const auto waiting =
      std::ranges::count_if(ledger_.pending(), [](const auto& item) { return is_unconfirmed(item.second); });
  const std::pair<Seq, size_t> journal{cut, waiting};
  if (std::exchange(term_.looked_ahead_at, journal) == journal) co_return;

  Plan ahead = plan(ledger_.pending(), cut, losses);
  // A log will have grown again by the end of the burst.
  std::erase_if(ahead.steps, [](const Step& step) { return step.background; });
  parts_.staging.start(ahead);
  // Planning a long backlog over and over must not take the loop from the job.
  term_.next_look_ahead = began + 20 * (Clock::now() - began);
  co_await parts_.staging.discard_unneeded(ahead, cut);
}

Task<> Drain::sweep() {
  const bool wanted = term_.sweep_wanted;
  term_.is_sweeping = true;
  co_await parts_.graveyard.sweep();
  co_await parts_.staging.clear_litter();
  for (const BlobId spill : std::exchange(term_.spills, {})) {
    const auto removed = co_await parts_.spills.remove(spill);
    if (!removed && is_transient(removed.error())) term_.spills.push_back(spill);
    parts_.tree.note_disturbance(kRoot);
  }
  const Plan nothing;
  std::ignore = co_await parts_.tree.finish(nothing.directory_times);
  term_.is_sweeping = false;
  term_.next_sweep = Clock::now() + kSweepInterval;
  if (wanted) term_.sweep_wanted = false;
}

}  // namespace cistern
