#pragma once

#include "meta/cluster/membership.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::meta {

// What the sequencer's node has under way for the job, and must be brought to rest before a role moves.
class SequencerHooks {
 public:
  virtual ~SequencerHooks() = default;

  // EBUSY while something depends on that member.
  virtual Result<> may_leave(Rank rank) = 0;
  // For a handover. EBUSY while it is held up.
  virtual Async<> suspend() = 0;
  virtual void resume() = 0;
};

// The sequencer's part in changing the members: it excludes the silent, lets nodes leave and come, recruits a
// follower, and hands its own role over.
class Reconfigurer {
 public:
  Reconfigurer(Term& term, Heartbeats& heartbeats, const Rejoiner& rejoiner, Membership& membership,
               const Journal& journal, Replication& replication, Sequencer& sequencer, SequencerHooks& hooks);

 private:
  Task<> run();
  [[nodiscard]] bool has_successor() const;
  Task<> reconfigure();
  std::optional<Epoch> plan_members();
  [[nodiscard]] std::optional<Rank> choose_follower() const;
  Task<> recruit(Rank rank);
  Task<> prepare_handover();
  Task<> hand_over();
  Async<EpochUpdate> on_leave(const Leave& request);

  Cluster& cluster_;
  Term& term_;
  Heartbeats& heartbeats_;
  const Rejoiner& rejoiner_;
  Membership& membership_;
  const Journal& journal_;
  Replication& replication_;
  Sequencer& sequencer_;
  SequencerHooks& hooks_;
  std::set<Rank> leavers_;
  Instant window_opened_at_;
  // Those that could not take the journal, and when they may be tried again.
  std::map<Rank, Instant> unfit_;
  bool preparing_handover_ = false;
  // In this epoch all is at rest, and the follower has the whole journal.
  uint64_t handover_epoch_ = 0;
};

}  // namespace cistern::meta
