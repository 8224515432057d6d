#pragma once

#include "meta/cluster/meeting.hpp"
#include "meta/journal/sequencer.hpp"

namespace cistern {

// What the sequencer's node has under way for the job, and must be brought to rest before a role moves.
class Duties {
 public:
  virtual ~Duties() = default;

  // EBUSY while something depends on that member.
  virtual Result<> may_leave(Rank rank) = 0;
  // For a handover. EBUSY while it is held up.
  virtual Async<> suspend() = 0;
  virtual void resume() = 0;
  // Whether all that began in this node's last term has ended.
  [[nodiscard]] virtual bool is_at_rest() const = 0;
};

// How the members and their roles change. The sequencer excludes the silent, lets nodes leave and come, and
// recruits a follower; the follower replaces a silent sequencer; a node that was excluded asks to return.
class Succession {
 public:
  Succession(Cluster& cluster, Heartbeats& heartbeats, Meeting& meeting, JobDirectory& directory,
             BlockingPool& pool, Ledger& ledger, Replication& replication, Sequencer& sequencer,
             Duties& duties);

  // A node that is not `healthy` falls silent, so that the others take over.
  Task<> run(std::function<Result<>()> healthy);

  // For a node that has drained. It stays if it is the last.
  Async<> leave();
  // For the last. The job directory stays only to tell lost nodes' caches that they hold nothing of worth.
  Async<> end_job();

  // Why this node will never be a member again, if that is known.
  [[nodiscard]] const Result<>& prospects() const { return prospects_; }

  // What keeps it from starting an epoch.
  [[nodiscard]] std::optional<Error> obstacle() const;

 private:
  // succession.cpp
  Task<> claim(Epoch next);
  Task<> watch_sequencer();
  Task<> look_for_the_job();
  Async<Joined> on_rejoin(const Rejoin& request);

  // government.cpp
  [[nodiscard]] bool has_heir() const;
  Task<> govern();
  std::optional<Epoch> plan_members();
  [[nodiscard]] std::optional<Rank> choose_follower() const;
  Task<> recruit(Rank rank);
  Task<> prepare_handover();
  Task<> hand_over();
  Async<Epoch> on_leave(const Leave& request);

  struct Applicant {
    Member member;
    Instant asked;
  };

  Cluster& cluster_;
  Heartbeats& heartbeats_;
  Meeting& meeting_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  Ledger& ledger_;
  Replication& replication_;
  Sequencer& sequencer_;
  Duties& duties_;

  std::map<Rank, Applicant> applicants_;
  std::set<Rank> leavers_;
  Instant window_opened_at_;
  // Those that could not take the journal, and when they may be tried again.
  std::map<Rank, Instant> unfit_;
  Instant next_look_;
  Result<> prospects_;
  std::optional<Error> obstacle_;
  bool awaits_directory_ = false;
  bool leaving_ = false;
  bool preparing_handover_ = false;
  // In this epoch all is at rest, and the follower has the whole journal.
  uint64_t handover_epoch_ = 0;
};

}  // namespace cistern
