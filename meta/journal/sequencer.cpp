#include "meta/journal/sequencer.hpp"

#include "meta/journal/rules.hpp"

namespace cistern {
namespace {

// Whether the file on the backing store still has the bytes that a reader of `asked` expects there.
bool can_be_read_as(const Entry& file, const Entry& asked) {
  return file.generation() == asked.generation() &&
         (!asked.has_base() || (file.content().kept() > 0 && file.base().serial() == asked.base().serial()));
}

}  // namespace

Sequencer::Sequencer(Cluster& cluster, Ledger& ledger, Replication& replication)
    : cluster_(cluster), ledger_(ledger), replication_(replication), progressed_(cluster.loop()) {
  Rpc& rpc = cluster.rpc();
  rpc.serve(this, &Sequencer::on_change);
  rpc.serve(this, &Sequencer::on_confirm);
  rpc.serve(this, &Sequencer::on_sync);
  rpc.serve(this, &Sequencer::on_describe);
  rpc.serve(this, &Sequencer::on_locate);
}

bool Sequencer::in_office() {
  if (!cluster_.is_sequencer()) return false;
  if (!std::exchange(loaded_, true)) {
    ledger_.load();
    replication_.follow_epoch();
  }
  return true;
}

Seq Sequencer::visible_seq() const {
  return spreading_.empty() ? ledger_.last_seq() : *spreading_.begin() - 1;
}

Task<> Sequencer::pause() {
  paused_ = true;
  while (!spreading_.empty()) co_await progressed_.wait();
}

void Sequencer::resume() {
  paused_ = false;
  progressed_.notify_all();
}

Async<> Sequencer::prepare_homes(const Epoch& next) {
  std::map<Rank, std::vector<Apply>> pages;
  ledger_.for_each_name([&](const Entry& entry) {
    const Rank home = home_of(next, entry.parent());
    if (home == home_of(cluster_.epoch(), entry.parent())) return;
    std::vector<Apply>& own = pages[home];
    if (own.empty() || own.back().effects_size() == 1024) own.emplace_back();
    *own.back().add_effects()->mutable_entry() = entry;
  });
  CO_TRY(ledger_.database().health());
  for (const auto& [home, own] : pages) {
    for (const Apply& page : own) CO_TRY(co_await cluster_.call(home, page, cluster_.peer_timeout()));
  }
  co_return Result<>{};
}

Async<> Sequencer::enter() {
  while (paused_) co_await progressed_.wait();
  if (!in_office()) co_return fail(kWrongNode);
  co_return Result<>{};
}

Async<> Sequencer::spread(const Decision& decision, uint32_t origin) {
  CO_TRY(co_await replication_.flush(false));
  const Epoch& epoch = cluster_.epoch();
  const auto destination = [&](const Effect& effect) {
    return effect.everywhere() ? std::nullopt : std::optional(home_of(epoch, effect.entry().parent()));
  };
  Result<> outcome;
  for (auto effect = decision.effects.begin(); effect != decision.effects.end();) {
    const std::optional<Rank> home = destination(*effect);
    Apply apply;
    apply.set_origin(origin);
    for (; effect != decision.effects.end() && destination(*effect) == home; ++effect) {
      *apply.add_effects() = *effect;
    }
    const std::vector<Rank> ranks = home ? std::vector{*home} : cluster_.ranks();
    co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
      // The home itself waits one timeout for its recalls.
      auto applied = co_await cluster_.call(rank, apply, 2 * cluster_.peer_timeout());
      if (outcome) outcome = std::move(applied);
    });
  }
  co_return outcome;
}

Async<Changed> Sequencer::on_change(const Change& change) {
  CO_TRY(co_await enter());
  const auto decision = decide(ledger_, change);
  if (!decision || decision->seq == 0) {
    // Whoever is told EEXIST must find the name when they look.
    const Seq judged_by = ledger_.last_seq();
    while (visible_seq() < judged_by) co_await progressed_.wait();
    if (!decision) co_return Failure(decision.error());
    co_return Changed();
  }
  CO_TRY(ledger_.append(*decision));
  spreading_.insert(decision->seq);
  const auto visible = co_await spread(*decision, change.origin());
  spreading_.erase(decision->seq);
  progressed_.notify_all();
  // Not as EHOSTUNREACH, on which the caller would send the change again.
  if (!visible) co_return fail(EIO, "{}", visible.error().text());
  Changed changed;
  changed.mutable_objects()->Add(decision->objects.begin(), decision->objects.end());
  co_return changed;
}

Async<> Sequencer::on_confirm(const Confirm& confirm) {
  CO_TRY(co_await enter());
  CO_TRY(ledger_.confirm(confirm.seq()));
  progressed_.notify_all();
  co_return co_await replication_.flush(false);
}

Async<> Sequencer::on_sync(const SyncJournal& /*request*/) {
  CO_TRY(co_await enter());
  co_return co_await replication_.flush(true);
}

Async<Entry> Sequencer::on_describe(const Describe& request) {
  if (!in_office()) co_return fail(kWrongNode);
  auto entry = ledger_.object(FileId{request.id()});
  if (!entry) co_return fail(ESTALE);
  co_return std::move(*entry);
}

Async<Located> Sequencer::on_locate(const Locate& request) {
  if (!in_office()) co_return fail(kWrongNode);
  if (request.chain().links().empty()) co_return fail(EPROTO, "nothing to locate");
  const Entry& asked = request.chain().links(0);
  const auto object = ledger_.object(id_of(asked));
  const bool touched = object && object->seq() != 0;
  if (touched && is_file(asked) && !can_be_read_as(*object, asked)) co_return fail(ESTALE);
  auto there = touched ? ledger_.whereabouts(id_of(asked)) : asked;
  // The caller may have found a name of a linked file that the ledger has never heard of.
  if (!there && object->linked() && !object->removed() && object->has_base()) {
    there = asked;
    *there->mutable_base() = object->base();
  }
  if (!there) co_return fail(ENOENT);
  if (there->diverged() && there->base().identity() != asked.base().identity()) co_return fail(ESTALE);

  Located located;
  *located.mutable_landed() = touched ? there->base() : ledger_.stamp_after_copies(asked);
  located.set_untouched(!touched && located.landed().identity() == asked.base().identity());
  located.set_draining(ledger_.may_move(*there, request.chain()));
  located.set_in_flux(touched && (ledger_.is_draining(id_of(asked)) || object->linked()));
  if (id_of(asked) == kRoot) co_return located;
  CO_LET(const auto path, ledger_.landed_path(parent_of(*there), request.chain()));
  for (const std::string& name : path) located.add_path(name);
  located.add_path(there->name());
  co_return located;
}

}  // namespace cistern
