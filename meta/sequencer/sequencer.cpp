#include "meta/sequencer/sequencer.hpp"

#include "meta/ops/ops.hpp"

namespace cistern::meta {
namespace {

constexpr uint32_t kNoOrigin = UINT32_MAX;
// A successor tells the homes again of the changes of about this long.
constexpr Duration kVisibleNoteInterval = 200ms;

}  // namespace

Sequencer::Sequencer(Term& term, Journal& journal, Replication& replication)
    : term_(term),
      cluster_(term.cluster()),
      journal_(journal),
      replication_(replication),
      replies_(journal),
      busy_(term),
      progressed_(term.loop()),
      hurried_(term.loop()),
      pause_(term.loop(), 1) {
  journal.load();
  replies_.load();
  term.serve(this, &Sequencer::on_change);
  term.serve(this, &Sequencer::on_last_calls);
  term.serve(this, &Sequencer::on_confirm);
  term.serve(this, &Sequencer::on_find);
  term.on_epoch([this](const Epoch&) { start_epoch(); });
  term.spawn([this] { return keep_noting_visible(); });
}

void Sequencer::start_epoch() {
  progressed_.notify_all();
  if (!term_.is_active()) return hurry();

  std::ignore = journal_.set_epoch(cluster_.epoch());  // The error is sticky.
  term_.spawn([this, epoch = cluster_.epoch()] { return install(epoch); });
}

// No former home or holder of a lease on names may outlive the first change of an epoch.
Task<> Sequencer::install(Epoch epoch) {
  const auto is_current = [&] { return cluster_.epoch().number() == epoch.number(); };
  if (!is_current()) co_return;
  Announce announce;
  announce.set_number(epoch.number());
  Announce whole = announce;
  *whole.mutable_update()->mutable_whole() = epoch;
  *announce.mutable_update() = cluster_.update_from(std::max<uint64_t>(1, epoch.number() - 1));
  // Every node knows the linked files, and one that has been away may have missed any.
  std::vector<Apply> linked;
  for (Entry& file : journal_.linked_files()) {
    if (linked.empty() || linked.back().effects_size() == 256) linked.emplace_back();
    Effect& effect = *linked.back().add_effects();
    *effect.mutable_entry() = std::move(file);
    effect.set_everywhere(true);
  }
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    const bool has_been_away = !linked.empty() && find_member(epoch, rank)->joined() > 1;
    for (size_t page = 0; has_been_away && page < linked.size(); ++page)
      std::ignore = co_await cluster_.call_with_retry(rank, linked[page]);
    const auto announced = co_await cluster_.call_with_retry(rank, announce);
    if (failed_with(announced, EAGAIN)) std::ignore = co_await cluster_.call_with_retry(rank, whole);
  });
  if (!is_current()) co_return;
  while (!has_caught_up_ && is_current()) {
    // A journal that a power cut has wiped out would leave the job with no holder.
    auto finished = co_await replication_.flush(true);
    const std::vector<Effect> effects = replies_.recent_effects();
    if (!failed_with(finished, ErrorKind::kWrongNode)) finished = co_await log();
    if (finished) finished = co_await tell_homes(effects, kNoOrigin);
    if (!failed_with(finished, ErrorKind::kWrongNode)) has_caught_up_ = true;
  }
  if (is_current()) cluster_.note_installed();
  progressed_.notify_all();
}

void Sequencer::open(uint64_t epoch) {
  if (std::exchange(opened_, epoch) != epoch) progressed_.notify_all();
}

Task<> Sequencer::await_progress(Duration batching, Duration timeout) {
  co_await progressed_.wait(timeout);
  if (term_.is_active()) co_await hurried_.wait(batching);
}

Task<> Sequencer::keep_noting_visible() {
  for (Seq noted = journal_.visible_seq(); term_.is_active();) {
    co_await await_progress(kVisibleNoteInterval, visible_seq() > noted ? 0s : kNoDeadline);
    if (!term_.is_active() || visible_seq() <= noted) continue;
    noted = visible_seq();
    if (journal_.note_visible(noted)) replication_.flush_soon();
  }
}

Seq Sequencer::visible_seq() const {
  if (!has_caught_up_) return 0;
  return propagating_.empty() ? journal_.last_seq() : *propagating_.begin() - 1;
}

Task<Semaphore::Permit> Sequencer::pause() {
  auto paused = co_await pause_.acquire();
  while (!propagating_.empty()) co_await progressed_.wait();
  co_await busy_.catch_up();
  co_return paused;
}

Async<> Sequencer::enter(bool heeds_pause) {
  while (term_.holds_lease() && (opened_ != cluster_.epoch().number() || (heeds_pause && pause_.is_taken())))
    co_await progressed_.wait(50ms);
  if (!term_.holds_lease()) co_return fail(ErrorKind::kWrongNode);
  co_return Result<>{};
}

Async<> Sequencer::log() {
  const Seq last = journal_.last_seq();
  CO_TRY(co_await replication_.flush(false));
  logged_ = std::max(logged_, last);
  co_return Result<>{};
}

// A node that has gone meanwhile may have passed leases on, or have had a recall to pass on. So a change that
// an epoch has overtaken is told again, once all nodes know that epoch.
Async<> Sequencer::propagate(const std::vector<Effect>& effects, uint32_t origin) {
  for (;;) {
    while (term_.is_active() && !cluster_.is_installed()) co_await progressed_.wait();
    const uint64_t epoch = cluster_.epoch().number();
    auto told = co_await tell_homes(effects, origin);
    if (!told || epoch == cluster_.epoch().number()) co_return told;
  }
}

Async<> Sequencer::tell_homes(const std::vector<Effect>& effects, uint32_t origin) {
  const auto destination = [&](const Effect& effect) {
    return effect.everywhere() ? std::nullopt
                               : std::optional(home_of(cluster_.epoch(), effect.entry().parent()));
  };
  const auto may_wait = [](const Effect& effect) { return !effect.everywhere() && !effect.in_kernels(); };
  Result<> outcome;
  for (auto first = effects.begin(); first != effects.end();) {
    if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
    bool is_deferred = false;
    if (may_wait(*first)) is_deferred = co_await busy_.defer(first->entry());
    if (is_deferred) ++first;
    if (is_deferred || !term_.is_active()) continue;
    const std::optional<Rank> home = destination(*first);
    Apply apply;
    apply.set_origin(origin);
    for (auto effect = first;
         effect != effects.end() && may_wait(*effect) == may_wait(*first) && destination(*effect) == home;
         ++effect)
      *apply.add_effects() = *effect;

    const std::vector<Rank> ranks = home ? std::vector{*home} : cluster_.ranks();
    const uint64_t epoch = cluster_.epoch().number();
    bool missed = false;
    co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
      auto applied = co_await cluster_.call_with_retry(rank, apply);
      const bool unheard =
          !applied && (is_unreachable(applied.error()) || applied.error().kind == ErrorKind::kWrongNode);
      missed = missed || unheard;
      if (outcome && !unheard) outcome = std::move(applied);
    });
    // The next home has the change from the journal, but must still make the kernels forget.
    if (missed && epoch == cluster_.epoch().number()) co_await progressed_.wait(50ms);
    if (!missed) first += apply.effects_size();
  }
  co_return outcome;
}

Async<> Sequencer::await_visible(Seq seq) {
  while (term_.is_active() && visible_seq() < seq) co_await progressed_.wait();
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  co_return Result<>{};
}

Async<Changed> Sequencer::carry_out(const Change& change) {
  auto mutation = evaluate_change(journal_, change);
  Batch reply = replies_.note(change, mutation);
  if (!mutation || mutation->seq == 0) {
    // Whoever is told EEXIST must find the name when they look.
    CO_TRY(co_await await_visible(journal_.last_seq()));
    if (!mutation) co_return Failure(mutation.error());
    co_return Changed();
  }
  CO_TRY(journal_.append(*mutation, std::move(reply)));

  const auto propagating = propagating_.insert(mutation->seq);
  // A file that is not yet written goes with its daemon anyway, so only other nodes would miss its record.
  const bool is_dispensable =
      cluster_.epoch().config().nodes() == 1 && change.has_make() && is_file(change.make().entry());
  Result<> visible;
  if (!is_dispensable) visible = co_await log();
  if (visible) visible = co_await propagate(mutation->effects, change.origin());
  propagating_.erase(propagating);
  progressed_.notify_all();
  // The follower may have the record that this node's disk has refused, and will then answer for it.
  if (!visible && !journal_.database().health() && cluster_.epoch().has_follower())
    co_return fail(ErrorKind::kWrongNode);
  CO_TRY(visible);
  Changed changed;
  changed.set_seq(mutation->seq);
  for (Entry& object : mutation->objects) *changed.add_objects() = std::move(object);
  co_return changed;
}

Async<> Sequencer::submit_internal(Change change) {
  CO_TRY(co_await enter(false));
  change.set_origin(kNoOrigin);
  change.set_time(file_time_now());
  // So that it is in the reply cache, from which a successor tells the homes again.
  uint32_t slot = 0;
  while (!internal_slots_.insert(slot).second) ++slot;
  change.mutable_request_id()->set_slot(slot);
  const auto changed = co_await carry_out(change);
  internal_slots_.erase(slot);
  CO_TRY(changed);
  co_return Result<>{};
}

Async<Changed> Sequencer::on_change(const Change& change) {
  CO_TRY(co_await enter(true));
  const Member* const origin = cluster_.member(Rank{change.origin()});
  if (origin == nullptr || origin->cache() != change.request_id().cache() ||
      origin->start() != change.request_id().start())
    co_return fail(ErrorKind::kWrongNode);
  // With a follower, this node's own failing disk is about to cost it its role.
  if (const auto healthy = journal_.database().health(); !healthy)
    co_return cluster_.epoch().has_follower() ? fail(ErrorKind::kWrongNode) : Failure(healthy.error());

  auto earlier = replies_.answer_to(change);
  if (!earlier) {
    for (const Seq seq : change.confirms()) CO_TRY(journal_.confirm(seq));
    co_return co_await carry_out(change);
  }
  CO_TRY(co_await await_visible(journal_.last_seq()));
  co_return std::move(earlier->changed);
}

Async<LastCalls> Sequencer::on_last_calls(const LastCalls& request) {
  CO_TRY(co_await enter(true));
  LastCalls answer;
  for (const uint64_t call : replies_.last_calls(request.origin())) answer.add_calls(call);
  CO_TRY(co_await await_visible(journal_.last_seq()));
  co_return answer;
}

Async<> Sequencer::on_confirm(const Confirm& confirm) {
  CO_TRY(co_await enter(true));
  CO_TRY(journal_.note_fate(confirm));
  for (const Seq seq : confirm.others()) CO_TRY(journal_.confirm(seq));
  progressed_.notify_all();
  co_return co_await replication_.flush(false);
}

Async<FoundName> Sequencer::on_find(const FindName& request) {
  const DentryKey place{FileId{request.directory()}, request.name()};
  FoundName found;
  found.set_is_calm(!busy_.contains(place.first));
  auto entry = journal_.named(place);
  if (const auto healthy = journal_.database().health(); !healthy)
    co_return cluster_.epoch().has_follower() ? fail(ErrorKind::kWrongNode) : Failure(healthy.error());
  if (!entry || entry->seq() == 0) co_return found;
  found.set_is_pinned(busy_.pin(*entry));
  if (entry->seq() > logged_) CO_TRY(co_await log());
  // What has been renamed loses its old name only once all see the new one.
  while (entry->removed() && propagating_.contains(entry->seq())) co_await progressed_.wait();
  *found.mutable_entry() = std::move(*entry);
  co_return found;
}

Async<> Sequencer::note_synced(Seq upto, const std::set<Seq>& missed) {
  CO_TRY(co_await enter(true));
  co_return journal_.note_synced(std::min(upto, journal_.last_seq()), missed);
}

}  // namespace cistern::meta
