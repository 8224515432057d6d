#include "fs/drain/drain.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr Duration kTick = 100ms;
// RELEASE follows `close` within microseconds, unless the file is still open somewhere.
constexpr Duration kReleaseDelay = 250ms;
constexpr Duration kLongestRetryPause = 3s;
constexpr Duration kSweepInterval = 2s;
// Every change to a file costs as much as its list of extents is long.
constexpr int kMostDrainedExtents = 256;

}  // namespace

Drain::Drain(Cluster& cluster, Sequencer& sequencer, Ledger& ledger, Replication& replication,
             StoreTree& tree, Staging& staging, Graveyard& graveyard, Publisher& publisher)
    : cluster_(cluster),
      sequencer_(sequencer),
      ledger_(ledger),
      replication_(replication),
      tree_(tree),
      staging_(staging),
      graveyard_(graveyard),
      publisher_(publisher),
      wanted_(cluster.loop()),
      advanced_(cluster.loop()) {
  cluster.rpc().serve(this, &Drain::on_await);
  cluster.rpc().serve(this, &Drain::on_writing);
}

Task<> Drain::run() {
  while (!sequencer_.in_office()) co_await cluster_.epoch_changed().wait();
  // Bursts are told apart by when records arrive, so that is noted even while one is being published.
  cluster_.loop().spawn([this]() -> Task<> {
    for (;;) {
      note_new_records();
      co_await sequencer_.progressed().wait();
    }
  });
  for (;;) {
    if (ledger_.pending().empty() && graveyard_.empty()) {
      sweep_wanted_ = false;
      advanced_.notify_all();
      co_await sequencer_.progressed().wait();
    } else if (suspended_ || !sequencer_.in_office()) {
      co_await wanted_.wait();
    } else {
      busy_ = true;
      co_await advance();
      busy_ = false;
      advanced_.notify_all();
    }
  }
}

Async<> Drain::suspend() {
  suspended_ = true;
  wanted_.notify_all();
  for (const Instant patience = Clock::now() + 1s; busy_;) {
    if (error_ && Clock::now() > patience) co_return fail(EBUSY, "{}", error_->text());
    co_await advanced_.wait(kTick);
  }
  const Plan nothing;
  co_await staging_.discard_unneeded(nothing, UINT64_MAX);
  co_await sweep();
  co_return Result<>{};
}

void Drain::resume() {
  suspended_ = false;
  looked_ahead_at_ = {};
  wanted_.notify_all();
}

void Drain::note_new_records() {
  const Records& pending = ledger_.pending();
  for (auto item = pending.upper_bound(noted_); item != pending.end(); ++item)
    bursts_.note(item->second, Clock::now());
  noted_ = ledger_.last_seq();
}

bool Drain::has_work(Seq cut) const {
  for (const auto& [seq, record] : ledger_.pending()) {
    if (seq > cut) break;
    if (seq > settled_ || !is_unconfirmed(record)) return true;
  }
  return false;
}

Seq Drain::choose_cut() {
  note_new_records();
  Seq cut = std::max({bursts_.cut(Clock::now()), forced_, settled_});
  if (!has_work(cut) && has_work(wanted_for_space_)) {
    cut = std::max(cut, bursts_.cut_for_space());
    // The blocked writer has had time to look like a pause, and still no burst has ended.
    if (!has_work(cut) && Clock::now() - last_burst_ > 2 * Bursts::kPause) cut = wanted_for_space_;
  }
  return std::min(cut, sequencer_.visible_seq());
}

Task<> Drain::advance() {
  // One that is waited for comes after the records that are, which may be the last to need a hidden file.
  if (sweep_wanted_ ? !has_work(forced_) : Clock::now() >= next_sweep_ && !graveyard_.empty()) {
    co_await sweep();
    advanced_.notify_all();
  }
  const Seq cut = choose_cut();
  if (has_work(cut)) {
    co_await settle(cut);
    co_await drain_burst(cut);
    last_burst_ = Clock::now();
  } else {
    co_await upload_ahead();

    if (!has_work(std::min(forced_, sequencer_.visible_seq()))) co_await wanted_.wait(kTick);
  }
}

// A closed file whose confirmation is still on its way must not be overtaken by its marker.
Task<> Drain::settle(Seq cut) {
  const auto unconfirmed = [&] {
    std::set<Rank> origins;
    const Records& pending = ledger_.pending();
    for (auto item = pending.upper_bound(settled_); item != pending.end() && item->first <= cut; ++item) {
      if (is_unconfirmed(item->second)) origins.insert(Rank{item->second.origin()});
    }
    return origins;
  };
  for (Duration pause = 1ms; pause < kReleaseDelay && !unconfirmed().empty(); pause *= 2) {
    co_await cluster_.loop().sleep(pause);
  }
  const Settle request;
  for (const Rank origin : unconfirmed()) {
    co_await insist([&]() -> Async<> {
      if (!cluster_.is_member(origin)) co_return Result<>{};
      co_return co_await cluster_.call(origin, request, cluster_.peer_timeout());
    });
  }
  settled_ = std::max(settled_, cut);
}

Plan Drain::plan(Seq cut) const {
  Plan planned =
      plan_burst(ledger_.pending(), cut, [this](FileId file) { return publisher_.has_landed(file); });
  for (Step& step : planned.steps) {
    if (step.kind == Step::Kind::kPut && publisher_.must_write_in_place(step.entry))
      step.kind = Step::Kind::kPatch;
  }
  return planned;
}

Task<> Drain::upload_ahead() {
  const Seq cut = sequencer_.visible_seq();
  const Instant began = Clock::now();
  if (began < next_look_ahead_) co_return;
  const auto waiting =
      std::ranges::count_if(ledger_.pending(), [](const auto& item) { return is_unconfirmed(item.second); });
  const std::pair<Seq, size_t> journal{cut, waiting};
  if (std::exchange(looked_ahead_at_, journal) == journal) co_return;
  Plan ahead = plan(cut);
  // A log will have grown again by the end of the burst.
  std::erase_if(ahead.steps, [](const Step& step) { return step.background; });
  staging_.start(ahead);
  // Planning a long backlog over and over must not take the loop from the job.
  next_look_ahead_ = began + 20 * (Clock::now() - began);
  co_await staging_.discard_unneeded(ahead, cut);
}

Task<> Drain::drain_burst(Seq cut) {
  const Plan burst = plan(cut);
  co_await staging_.discard_unneeded(burst, cut);
  staging_.start(burst);
  for (;;) {
    const auto uploaded = co_await staging_.await(burst, 5 * kTick);
    if (suspended_) co_return;
    if (uploaded && *uploaded) break;
    // A conflict shows at once, so an upload that runs has got past it.
    if (uploaded && error_ && !is_transient(*error_)) error_.reset();
    if (uploaded) continue;
    co_await back_off(uploaded.error());
    // Afresh, in case the job has deleted what can't be uploaded.
    if (choose_cut() > cut) co_return;
    staging_.start(burst);
  }
  error_.reset();
  co_await graveyard_.prepare(burst);
  for (const Step& step : burst.steps) co_await insist([&] { return publisher_.perform(step); });
  co_await insist([&] { return graveyard_.complete(burst); });
  co_await insist([&] { return tree_.finish(burst.directory_times); });
  co_await insist([&] { return retire(burst); });
  bursts_.forget_up_to(cut);
  looked_ahead_at_ = {};
  std::map<FileId, FileId> written;
  for (const Step& step : burst.steps) {
    if (step.kind == Step::Kind::kPut || step.kind == Step::Kind::kPatch)
      written[file_of(step.entry)] = id_of(step.entry);
  }
  co_await rebase(std::move(written));
}

Task<> Drain::rebase(std::map<FileId, FileId> names_by_file) {
  for (const auto& [file, name] : names_by_file) {
    if (ledger_.object(file).value_or(Entry()).content().extents_size() <= kMostDrainedExtents) continue;
    Change change;
    change.mutable_rebase()->set_id(raw(name));
    change.set_origin(raw(cluster_.self()));
    change.set_time(file_time_now());
    std::ignore = co_await cluster_.call<Changed>(cluster_.self(), change, cluster_.peer_timeout());
  }
}

Task<> Drain::sweep() {
  const bool wanted = sweep_wanted_;
  co_await graveyard_.sweep();
  const Plan nothing;
  std::ignore = co_await tree_.finish(nothing.directory_times);
  next_sweep_ = Clock::now() + kSweepInterval;
  if (wanted) sweep_wanted_ = false;
}

Task<> Drain::insist(std::function<Async<>()> attempt) {
  for (auto done = co_await attempt(); !done; done = co_await attempt()) co_await back_off(done.error());
  error_.reset();
}

Task<> Drain::back_off(const Error& error) {
  if (!error_ || error_->text() != error.text()) spdlog::error("the drain is held up: {}", error.text());
  retry_after_ = error_ ? std::min(2 * retry_after_, kLongestRetryPause) : kTick;
  error_ = error;
  advanced_.notify_all();
  co_await wanted_.wait(retry_after_);
}

Async<> Drain::retire(const Plan& plan) {
  std::map<Rank, Retire> requests;
  for (const Seq seq : plan.consumed) {
    const Record& record = ledger_.pending().at(seq);
    if (record.kind() == Record::WRITE) requests[Rank{record.origin()}].add_freezes(record.freeze());
    for (const Extent& extent : record.dropped())
      requests[Rank{extent.holder()}].add_dropped_blobs(extent.blob());
  }
  const std::vector<std::pair<Rank, Retire>> list(requests.begin(), requests.end());
  std::ignore =
      co_await for_each_concurrently(cluster_.loop(), list.size(), 64, [&](size_t index) -> Async<> {
        const auto& [rank, request] = list[index];
        const auto told = co_await cluster_.call(rank, request, cluster_.peer_timeout());
        if (!told && cluster_.is_member(rank))
          spdlog::warn("can't free rank {}'s buffer: {}", raw(rank), told.error().text());
        co_return Result<>{};
      });
  CO_TRY(ledger_.retire(plan.consumed));
  co_return co_await replication_.flush(false);
}

Async<DrainState> Drain::on_await(const AwaitDrain& request) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  Seq upto = request.has_upto() ? request.upto() : request.has_origin() ? 0 : ledger_.last_seq();
  if (!request.has_upto()) {
    for (const auto& [seq, record] : ledger_.pending()) {
      if (record.origin() == request.origin()) upto = std::max(upto, seq);
    }
  }
  if (request.urgency() != AwaitDrain::NONE) {
    if (request.urgency() == AwaitDrain::FOR_SPACE && !has_work(wanted_for_space_))
      last_burst_ = Clock::now();
    Seq& wish = request.urgency() == AwaitDrain::NOW ? forced_ : wanted_for_space_;
    wish = std::max(wish, upto);
    // A new wait also retries at once whatever has failed, so that it reports the present.
    if (!request.has_upto()) wanted_.notify_all();
    if (!request.has_upto() && request.urgency() == AwaitDrain::NOW &&
        (has_work(upto) || !graveyard_.empty()))
      sweep_wanted_ = true;
    co_await advanced_.wait_until([&] { return is_done(upto); }, 5 * kTick);
  }

  DrainState state;
  state.set_upto(upto);
  state.set_done(is_done(upto));
  state.set_pending_records(ledger_.pending().size());
  uint64_t bytes = 0;
  for (const auto& [seq, record] : ledger_.pending()) bytes += stored_bytes(record.patch());
  state.set_pending_bytes(bytes);
  if (error_) state.set_error(error_->text());
  state.set_conflict(error_ && !is_transient(*error_));
  co_return state;
}

Async<> Drain::on_writing(const Writing& report) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  note_new_records();
  for (const uint64_t directory : report.directories()) bursts_.note_writing(FileId{directory}, Clock::now());
  co_return Result<>{};
}

Async<DrainState> await_drain(Cluster& cluster, AwaitDrain request,
                              std::function<bool(const DrainState&)> progress) {
  for (;;) {
    CO_LET(const DrainState state,
           co_await cluster.call_sequencer<DrainState>(request, cluster.peer_timeout()));
    if (state.done() || !progress(state) || state.conflict()) co_return state;
    request.set_upto(state.upto());
  }
}

}  // namespace cistern
