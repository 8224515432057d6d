#include "meta/cluster/heartbeats.hpp"

namespace cistern::meta {
namespace {

// Several times what planning or retiring a record takes, during which the loop does nothing else.
constexpr Duration kTimeForARecord = 50us;

}  // namespace

Heartbeats::Heartbeats(Cluster& cluster) : cluster_(cluster) {
  cluster.rpc().serve(this, &Heartbeats::on_heartbeat);
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void Heartbeats::start_epoch(const Epoch& before) {
  revoked_.clear();
  followers_timeout_ = {};
  // An earlier sequencer may have granted leases until just now.
  if (cluster_.epoch().term() != before.term() || !holds_journal(before, raw(cluster_.self())))
    listening_since_ = last_beat_ = Clock::now();
  for (const Member& member : cluster_.epoch().members()) {
    if (member.joined() > before.number()) heard_[Rank{member.rank()}] = Clock::now();
  }
  // A new follower may grant a lease before its own first heartbeat arrives.
  if (cluster_.epoch().has_follower() && !before.has_follower())
    heard_[Rank{cluster_.epoch().follower()}] = Clock::now();
}

Task<> Heartbeats::run() {
  Backoff without_lease(4ms, interval());
  while (!silent_) {
    if (Clock::now() - last_beat_ > cluster_.peer_timeout() / 2) listening_since_ = Clock::now();
    last_beat_ = Clock::now();
    beat_holders();
    if (cluster_.is_sequencer() || cluster_.is_follower()) {
      const auto heard = std::ranges::count_if(cluster_.epoch().members(), [&](const Member& member) {
        return silence_of(Rank{member.rank()}) < cluster_.peer_timeout() / 2;
      });
      in_minority_ = 2 * heard < cluster_.epoch().members_size();
    }
    if (cluster_.has_lease()) without_lease.reset();
    const Duration pause =
        cluster_.epoch().members_size() == 1 && cluster_.has_lease() ? kNoDeadline : interval();
    if (co_await cluster_.epoch_changed().wait(cluster_.has_lease() ? pause : without_lease.next()))
      without_lease.reset();
  }
}

// The follower needs to hear the others only when it may have to take over.
void Heartbeats::beat_holders() {
  const Epoch& epoch = cluster_.epoch();
  const auto beat_once = [this](uint32_t rank) {
    if (const Member* const holder = cluster_.member(Rank{rank});
        holder != nullptr && Rank{rank} != cluster_.self())
      cluster_.loop().spawn([this, member = *holder] { return beat(member); });
  };
  const bool is_sequencer_silent = unanswered_since_ && Clock::now() - *unanswered_since_ >= interval();
  beat_once(epoch.sequencer());
  if (epoch.has_follower() && (cluster_.is_sequencer() || is_sequencer_silent)) beat_once(epoch.follower());
  if (!unanswered_since_) unanswered_since_ = Clock::now();
}

Task<> Heartbeats::beat(Member holder) {
  Heartbeat heartbeat;
  *heartbeat.mutable_member() = cluster_.process();
  heartbeat.set_epoch(cluster_.epoch().number());
  heartbeat.set_loss_timeout(cluster_.loss_timeout() / 1ns);
  const Instant asked = Clock::now();
  const auto reply =
      co_await cluster_.rpc().call<HeartbeatReply>(holder.address(), heartbeat, cluster_.peer_timeout());
  // A connection that has been stuck is slow to come back, and calls on it would wait for ever.
  if (failed_with(reply, ErrorKind::kNoAnswer)) cluster_.rpc().hang_up(holder.address());
  if (!reply) co_return;
  if (holder.rank() == cluster_.epoch().sequencer()) {
    unanswered_since_.reset();
    cluster_.set_loss_timeout(reply->loss_timeout() * 1ns);
  }
  cluster_.adopt(reply->update());
  if (reply->granted() && heartbeat.epoch() == cluster_.epoch().number()) cluster_.renew_lease(asked);
}

Async<HeartbeatReply> Heartbeats::on_heartbeat(const Heartbeat& heartbeat) {
  const Epoch& epoch = cluster_.epoch();
  const Rank rank{heartbeat.member().rank()};
  const Member* const member = cluster_.member(rank);
  HeartbeatReply reply;
  *reply.mutable_update() = cluster_.update_from(heartbeat.epoch());
  reply.set_loss_timeout(cluster_.loss_timeout() / 1ns);
  if (member == nullptr || !same_process(*member, heartbeat.member()) || silent_) co_return reply;
  if (raw(rank) == epoch.sequencer()) cluster_.set_loss_timeout(heartbeat.loss_timeout() * 1ns);
  if (epoch.has_follower() && raw(rank) == epoch.follower())
    followers_timeout_ = heartbeat.loss_timeout() * 1ns;
  heard_[rank] = Clock::now();
  const bool may_grant = cluster_.is_sequencer() ? cluster_.has_lease()
                                                 : cluster_.is_follower() && raw(rank) == epoch.sequencer();
  reply.set_granted(may_grant && !is_revoked(rank) && epoch.number() == heartbeat.epoch());
  co_return reply;
}

Duration Heartbeats::silence_of(Rank rank) const {
  // This node may itself have been stopped, and have yet to take in what was sent meanwhile.
  if (rank == cluster_.self() || Clock::now() - last_beat_ > cluster_.peer_timeout() / 2) return {};
  const auto heard = heard_.find(rank);
  return Clock::now() - std::max(listening_since_, heard == heard_.end() ? Instant() : heard->second);
}

bool Heartbeats::is_lost(Rank rank) const {
  const int turn = (in_minority_ ? 2 : 0) + (cluster_.is_sequencer() ? 0 : 1);
  // Their turns hold only if both go by the same one.
  const Duration timeout = std::max(cluster_.loss_timeout(), followers_timeout_);
  return silence_of(rank) > timeout + turn * interval() * 3 / 2;
}

void Heartbeats::note_backlog(size_t records) {
  if (Clock::now() >= span_ends_) {
    earlier_backlog_ = std::exchange(backlog_, 0);
    span_ends_ = Clock::now() + cluster_.loss_timeout();
  }
  backlog_ = std::max(backlog_, records);
  cluster_.set_loss_timeout(kTimeForARecord * static_cast<int64_t>(std::max(backlog_, earlier_backlog_)));
}

}  // namespace cistern::meta
