#pragma once

#include <map>

#include "meta/cluster/cluster.hpp"

namespace cistern::meta {

// Keeps this node's lease, and, on the two holders of the journal, knows who has gone silent. The sequencer
// grants all leases but its own, which the follower grants.
class Heartbeats {
 public:
  explicit Heartbeats(Cluster& cluster);

  Task<> run();
  // The others will take this node for lost.
  void fall_silent() { silent_ = true; }

  [[nodiscard]] Duration interval() const { return std::min<Duration>(cluster_.peer_timeout() / 8, 1s); }
  [[nodiscard]] Duration silence_of(Rank rank) const;

  // Whether it may be excluded. When the two holders lose each other, the better connected is the first to
  // say so.
  [[nodiscard]] bool is_lost(Rank rank) const;

  // On the sequencer: how many records have yet to drain.
  void note_backlog(size_t records);

  // It gets no further lease in this epoch.
  void revoke_lease(Rank rank) { revoked_.insert(rank); }
  [[nodiscard]] bool is_revoked(Rank rank) const { return revoked_.contains(rank); }

 private:
  void start_epoch(const Epoch& before);
  void beat_holders();
  Task<> beat(Member holder);
  Async<HeartbeatReply> on_heartbeat(const Heartbeat& heartbeat);

  Cluster& cluster_;
  std::map<Rank, Instant> heard_;
  std::set<Rank> revoked_;
  // Silence from before this says nothing about the others.
  Instant listening_since_;
  Instant last_beat_;
  // The longest backlog in this span of a loss timeout, and in the last. Work on a burst goes on after its
  // records are gone.
  size_t backlog_ = 0;
  size_t earlier_backlog_ = 0;
  Instant span_ends_;
  // The loss timeout that the follower last said it has.
  Duration followers_timeout_{};
  // The first heartbeat that the sequencer has yet to answer.
  std::optional<Instant> unanswered_since_;
  bool in_minority_ = false;
  bool silent_ = false;
};

}  // namespace cistern::meta
