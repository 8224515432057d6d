#include "meta/sequencer/reconfigurer.hpp"

#include <spdlog/spdlog.h>

namespace cistern::meta {
namespace {

// At a job's end all nodes leave at once, and roles need not pass from one leaver to the next. An epoch goes
// to all members, so a larger job has fewer.
Duration batch_window(const Epoch& epoch) { return std::max(50, epoch.members_size()) * 1ms; }

}  // namespace

Reconfigurer::Reconfigurer(Term& term, Heartbeats& heartbeats, const Rejoiner& rejoiner,
                           Membership& membership, const Journal& journal, Replication& replication,
                           Sequencer& sequencer, SequencerHooks& hooks)
    : cluster_(term.cluster()),
      term_(term),
      heartbeats_(heartbeats),
      rejoiner_(rejoiner),
      membership_(membership),
      journal_(journal),
      replication_(replication),
      sequencer_(sequencer),
      hooks_(hooks) {
  term.serve_without_lease(this, &Reconfigurer::on_leave);
  term.spawn([this] { return run(); });
}

Task<> Reconfigurer::run() {
  while (term_.is_active()) {
    const uint64_t epoch = cluster_.epoch().number();
    heartbeats_.note_backlog(journal_.pending().size());
    if (membership_.is_running()) co_await reconfigure();
    const Duration pause = leavers_.empty() ? heartbeats_.interval() / 4 : 10ms;
    if (cluster_.epoch().number() == epoch) co_await cluster_.epoch_changed().wait(pause);
  }
}

bool Reconfigurer::has_successor() const {
  return cluster_.epoch().has_follower() && !leavers_.contains(Rank{cluster_.epoch().follower()});
}

Task<> Reconfigurer::reconfigure() {
  if (auto next = plan_members()) co_return co_await membership_.claim(std::move(*next));
  if (!cluster_.is_installed()) co_return;
  if (const auto candidate = cluster_.epoch().has_follower() ? std::nullopt : choose_follower())
    co_return co_await recruit(*candidate);
  sequencer_.open(cluster_.epoch().number());

  const bool leaves = leavers_.contains(cluster_.self()) && has_successor() &&
                      Clock::now() - window_opened_at_ >= batch_window(cluster_.epoch());
  if (leaves || handover_epoch_ == cluster_.epoch().number()) co_await hand_over();
}

std::optional<Epoch> Reconfigurer::plan_members() {
  const Epoch& epoch = cluster_.epoch();
  Epoch next = following(epoch);
  bool changes = false;
  std::erase_if(leavers_, [&](Rank rank) { return !cluster_.is_member(rank); });
  for (const Member& member : epoch.members()) {
    const Rank rank{member.rank()};
    if (rank == cluster_.self()) continue;
    const bool leaves = leavers_.contains(rank) &&
                        Clock::now() - window_opened_at_ >= batch_window(cluster_.epoch()) &&
                        hooks_.may_leave(rank);
    if (!leaves && !heartbeats_.is_lost(rank) && !rejoiner_.has_restarted(member)) continue;
    if (!leaves) spdlog::warn("rank {} is lost", raw(rank));
    heartbeats_.revoke_lease(rank);
    exclude(next, rank, !leaves);
    leavers_.erase(rank);
    changes = true;
  }
  // One that has to wait for its drain must not leave the window open for all who come later.
  if (changes) window_opened_at_ = Clock::now();
  for (const auto& [rank, applicant] : membership_.take_applicants()) {
    const bool still_asks = Clock::now() - applicant.asked < cluster_.peer_timeout();
    if (!still_asks || find_member(next, rank) != nullptr ||
        (membership_.is_leaving() && epoch.members_size() == 1))
      continue;
    admit(next, applicant.member, journal_.last_seq());
    changes = true;
  }
  return changes ? std::optional(next) : std::nullopt;
}

// The one that is least likely to go with this node, or soon.
std::optional<Rank> Reconfigurer::choose_follower() const {
  std::optional<std::tuple<bool, int, Rank>> best;
  for (const Member& member : cluster_.epoch().members()) {
    const Rank rank{member.rank()};
    const bool unfit = unfit_.contains(rank) && Clock::now() < unfit_.at(rank);
    if (rank == cluster_.self() || leavers_.contains(rank) || unfit) continue;
    const std::tuple merit{heartbeats_.silence_of(rank) > 3 * heartbeats_.interval(),
                           -separation(member, cluster_.process()), rank};
    if (!best || merit < *best) best = merit;
  }
  return best ? std::optional(std::get<Rank>(*best)) : std::nullopt;
}

// It is named only once it holds the journal.
Task<> Reconfigurer::recruit(Rank rank) {
  Epoch next = following(cluster_.epoch());
  next.set_follower(raw(rank));
  if (const auto copied = co_await replication_.recruit(rank); !copied) {
    spdlog::warn("rank {} can't take a copy of the journal: {}", raw(rank), copied.error().text());
    unfit_[rank] = Clock::now() + cluster_.peer_timeout();
    co_return;
  }
  cluster_.limit_lease();
  co_await membership_.claim(std::move(next));
}

Task<> Reconfigurer::prepare_handover() {
  auto at_rest = hooks_.may_leave(cluster_.self());
  if (at_rest) at_rest = co_await hooks_.suspend();
  if (at_rest) {
    const auto paused = co_await sequencer_.pause();
    const auto flushed = co_await replication_.flush(false);

    if (flushed && term_.is_active() && has_successor()) handover_epoch_ = cluster_.epoch().number();
    while (handover_epoch_ == cluster_.epoch().number()) co_await cluster_.epoch_changed().wait();
  }
  hooks_.resume();
  preparing_handover_ = false;
}

Task<> Reconfigurer::hand_over() {
  // Apart, since it may have to wait for a node that must first be excluded.
  if (!std::exchange(preparing_handover_, true)) term_.spawn([this] { return prepare_handover(); });
  if (handover_epoch_ != cluster_.epoch().number()) co_return;

  const Epoch present = cluster_.epoch();
  Epoch next = following(present);
  exclude(next, cluster_.self(), false);
  appoint_sequencer(next, Rank{present.follower()});
  Announce announce;
  *announce.mutable_update()->mutable_whole() = next;
  const auto winner = co_await membership_.try_claim(next);
  // Else the successor would take a peer timeout to find out.
  if (winner && winner->SerializeAsString() == next.SerializeAsString())
    std::ignore = co_await cluster_.call(Rank{next.sequencer()}, announce, cluster_.peer_timeout());
  if (winner) cluster_.adopt(*winner);
  co_await membership_.claim(std::move(next));
}

Async<EpochUpdate> Reconfigurer::on_leave(const Leave& request) {
  const Rank leaver{request.rank()};
  if (leavers_.empty()) {
    window_opened_at_ = Clock::now();
    cluster_.epoch_changed().notify_all();
  }
  if (cluster_.is_member(leaver)) leavers_.insert(leaver);
  const auto is_settled = [&] { return !cluster_.is_member(leaver) || cluster_.epoch().members_size() == 1; };
  co_await cluster_.epoch_changed().wait_until(is_settled, cluster_.peer_timeout() / 2);
  co_return cluster_.update_from(request.epoch());
}

}  // namespace cistern::meta
