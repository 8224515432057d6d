#include "meta/cluster/membership.hpp"

#include <spdlog/spdlog.h>

namespace cistern::meta {

Membership::Membership(Cluster& cluster, Heartbeats& heartbeats, const Bootstrap& bootstrap,
                       Rejoiner& rejoiner, JobDirectory& directory, BlockingPool& pool)
    : cluster_(cluster),
      heartbeats_(heartbeats),
      bootstrap_(bootstrap),
      rejoiner_(rejoiner),
      directory_(directory),
      pool_(pool) {
  cluster.rpc().serve(this, &Membership::on_rejoin);
}

Task<> Membership::run(Checks checks) {
  has_begun_ = true;
  cluster_.epoch_changed().notify_all();
  while (can_rejoin_) {
    const uint64_t epoch = cluster_.epoch().number();
    const bool is_needed = cluster_.is_sequencer() && !cluster_.epoch().has_follower();
    if (const auto health = checks.disk_health(); !health && !is_needed) {
      can_rejoin_ = fail(EIO, "this node's cache disk has failed: {}", health.error().text());
      heartbeats_.fall_silent();
    } else if (cluster_.is_follower()) {
      co_await watch_sequencer(checks);
    }
    if (can_rejoin_ && !cluster_.has_lease()) co_await look_for_the_job(checks);
    if (cluster_.epoch().number() == epoch)
      co_await cluster_.epoch_changed().wait(heartbeats_.interval() / 4);
  }
  spdlog::error("{}", can_rejoin_.error().text());
}

std::optional<Error> Membership::obstacle() const {
  if (directory_calls_ == 0 || pool_.longest_wait() < cluster_.peer_timeout() / 2) return obstacle_;
  return Error{ETIMEDOUT,
               fmt::format("the job directory {} does not answer", printable(directory_.path().native()))};
}

Async<Epoch> Membership::try_claim(Epoch next) {
  ++directory_calls_;
  auto winner = co_await pool_.run([&] { return directory_.claim_epoch(next); });
  --directory_calls_;
  co_return winner;
}

Task<> Membership::claim(Epoch next) {
  for (bool first = true; cluster_.epoch().number() < next.number(); first = false) {
    const auto winner = co_await try_claim(next);
    obstacle_.reset();
    if (winner) co_return cluster_.adopt(*winner);
    obstacle_ = winner.error();
    if (failed_with(winner, ESTALE) || failed_with(winner, EPROTO)) {
      can_rejoin_ = Failure(winner.error());
      co_return;
    }
    if (first) spdlog::warn("can't start a new epoch yet: {}", winner.error().text());
    co_await cluster_.epoch_changed().wait(heartbeats_.interval());
  }
}

Task<> Membership::watch_sequencer(const Checks& checks) {
  const Rank sequencer{cluster_.epoch().sequencer()};
  if (!heartbeats_.is_lost(sequencer) && !rejoiner_.has_restarted(*cluster_.member(sequencer))) co_return;
  spdlog::warn("rank {}, the sequencer, is lost; this node takes its place", raw(sequencer));
  heartbeats_.revoke_lease(sequencer);
  Epoch next = following(cluster_.epoch());
  exclude(next, sequencer, true);
  // At once, so that there is no epoch without its locks.
  if (const auto next_daemon = applicants_.find(sequencer); next_daemon != applicants_.end()) {
    const Member& member = next_daemon->second.member;
    if (member.resumes() && member.cache() == cluster_.member(sequencer)->cache())
      admit(next, applicants_.extract(next_daemon).mapped().member, checks.last_seq());
  }
  appoint_sequencer(next, cluster_.self());
  co_await claim(std::move(next));
}

Task<> Membership::look_for_the_job(const Checks& checks) {
  if (Clock::now() < next_look_) co_return;
  // At first the lease is most likely just on its way.
  const bool is_first =
      Clock::now() > next_look_ + cluster_.peer_timeout() && cluster_.is_member(cluster_.self());
  if (!is_first) {
    ++directory_calls_;
    const auto latest = co_await pool_.run([this] { return directory_.latest_epoch(); });
    --directory_calls_;
    if (latest) cluster_.adopt(*latest);
  }
  next_look_ = Clock::now() + heartbeats_.interval();
  if (cluster_.is_member(cluster_.self()) || leaving_ || !checks.is_at_rest()) co_return;
  if (cluster_.epoch().members().empty()) {
    can_rejoin_ = fail(ESHUTDOWN, "the job has ended without this node");
  } else if (const auto asked = co_await rejoiner_.ask_to_return(); failed_with(asked, EPERM)) {
    can_rejoin_ = asked;
  }
}

Async<Joined> Membership::on_rejoin(const Rejoin& request) {
  const Member& member = request.member();
  CO_TRY(bootstrap_.check(member, request.config()));
  rejoiner_.note_restart(member);
  if (!cluster_.is_sequencer() && !cluster_.is_follower()) co_return fail(ErrorKind::kWrongNode);
  if (request.former_member() && !may_return(cluster_.epoch(), member)) {
    co_return fail(
        EPERM, "the job has gone on without this daemon, and can't take it back; stop it, and mount again");
  }
  const auto is_in = [&] {
    const Member* const present = cluster_.member(Rank{member.rank()});
    return present != nullptr && same_process(*present, member);
  };
  if (!is_in() && !rejoiner_.has_restarted(member)) applicants_[Rank{member.rank()}] = {member, Clock::now()};
  cluster_.epoch_changed().notify_all();
  co_await cluster_.epoch_changed().wait_until([&] { return is_in() && cluster_.is_installed(); },
                                               heartbeats_.interval());
  Joined joined;
  if (is_in() && cluster_.is_installed()) *joined.mutable_epoch() = cluster_.epoch();
  co_return joined;
}

Async<> Membership::leave() {
  leaving_ = true;
  Leave request;
  request.set_rank(raw(cluster_.self()));
  while (cluster_.is_member(cluster_.self()) && cluster_.epoch().members_size() > 1) {
    CO_TRY(can_rejoin_);
    request.set_epoch(cluster_.epoch().number());
    const auto next = co_await cluster_.call<EpochUpdate>(Rank{cluster_.epoch().sequencer()}, request,
                                                          cluster_.peer_timeout());
    if (next) cluster_.adopt(*next);
    if (next) continue;
    if (cluster_.is_cut_off()) co_return Failure(next.error());
    if (cluster_.is_member(cluster_.self())) co_await cluster_.epoch_changed().wait(50ms);
  }
  co_return Result<>{};
}

Task<> Membership::end_job() {
  Epoch last = following(cluster_.epoch());
  exclude(last, cluster_.self(), false);
  const bool caches_remain = !last.lost().empty();
  if (caches_remain) co_await claim(last);
  if (caches_remain) co_await pool_.run([this] { directory_.erase_note(); });
  if (!caches_remain) co_await pool_.run([this] { directory_.remove(); });
}

}  // namespace cistern::meta
