#pragma once

#include "meta/cluster/bootstrap.hpp"
#include "meta/cluster/heartbeats.hpp"

namespace cistern::meta {

// Every node's part in changing the members: the follower replaces a silent sequencer, a node that was
// excluded asks to return, and one that is done leaves. The sequencer's part is the Reconfigurer.
class Membership {
 public:
  struct Checks {
    // After an error the node falls silent, so that the others take over.
    std::function<Result<>()> disk_health;
    // Whether all that began in this node's last term has ended.
    std::function<bool()> is_at_rest;
    std::function<uint64_t()> last_seq;
  };

  struct Applicant {
    Member member;
    Instant asked;
  };

  Membership(Cluster& cluster, Heartbeats& heartbeats, const Bootstrap& bootstrap, Rejoiner& rejoiner,
             JobDirectory& directory, BlockingPool& pool);

  Task<> run(Checks checks);
  [[nodiscard]] bool is_running() const { return has_begun_ && can_rejoin_; }

  // For a node that has drained. It stays if it is the last.
  Async<> leave();
  [[nodiscard]] bool is_leaving() const { return leaving_; }
  // For the last, once its drain is suspended. The job directory stays only to tell lost nodes' caches that
  // they hold nothing of worth.
  Task<> end_job();

  // Why this node will never be a member again, if that is known.
  [[nodiscard]] const Result<>& can_rejoin() const { return can_rejoin_; }
  // What keeps it from starting an epoch.
  [[nodiscard]] std::optional<Error> obstacle() const;

  // Returns with the epoch of that number adopted, whoever has won it: a claim that fails may still have won.
  Task<> claim(Epoch next);
  // One attempt, which adopts nothing. Returns the winner.
  Async<Epoch> try_claim(Epoch next);
  // Those that have asked to be taken in since the last call.
  std::map<Rank, Applicant> take_applicants() { return std::exchange(applicants_, {}); }

 private:
  Task<> watch_sequencer(const Checks& checks);
  Task<> look_for_the_job(const Checks& checks);
  Async<Joined> on_rejoin(const Rejoin& request);

  Cluster& cluster_;
  Heartbeats& heartbeats_;
  const Bootstrap& bootstrap_;
  Rejoiner& rejoiner_;
  JobDirectory& directory_;
  BlockingPool& pool_;
  std::map<Rank, Applicant> applicants_;
  Instant next_look_;
  Result<> can_rejoin_;
  std::optional<Error> obstacle_;
  size_t directory_calls_ = 0;
  bool has_begun_ = false;
  bool leaving_ = false;
};

}  // namespace cistern::meta
