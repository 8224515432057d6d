#pragma once

#include <list>

#include "fs/drain/pacing/stream_search.hpp"
#include "fs/drain/pacing/token_bucket.hpp"
#include "fs/drain/pacing/upload_pace.hpp"
#include "fs/drain/plan/drain.pb.h"
#include "meta/cluster/cluster.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern {

// What the user has said about the drain. The sequencer's hold for the whole job.
struct DrainSettings {
  // In bytes a second.
  std::optional<double> limit;
  double overlap = 0;
  std::optional<size_t> streams;
};

// Shares the job's streams and its bandwidth among the uploads. Each writes in short
// *turns*, and a free stream goes to the node that has most left to drain for those that it has.
class Turns {
 public:
  static constexpr size_t kMostStreamsOfANode = 8;

  // Counts a file's bytes as left to drain on a node, for as long as it lives.
  class Backlog {
   public:
    Backlog(Turns& turns, Rank rank, uint64_t bytes);
    Backlog(const Backlog&) = delete;
    ~Backlog() { turns_.change_backlog(rank_, -static_cast<int64_t>(bytes_)); }

   private:
    Turns& turns_;
    Rank rank_;
    uint64_t bytes_;
  };

  Turns(Term& term, const DrainSettings& settings);

  // Waits for an upload's first turn; it asks for the others itself. An `urgent` one goes before all others.
  Async<Turn> begin(uint64_t upload, Rank worker, uint64_t bytes, bool urgent);
  // Its further turns are refused.
  void cancel(uint64_t upload);
  void end(uint64_t upload, bool succeeded);

  // Spreads all that is left over the time until then. Without one, or after it, only the limit holds.
  void set_deadline(std::optional<Instant> deadline);
  // In bytes a second. Empty at full speed.
  [[nodiscard]] std::optional<double> allowed_rate() const;

  [[nodiscard]] size_t streams() const;

  // By the uploads that are under way.
  [[nodiscard]] uint64_t written_bytes() const;
  [[nodiscard]] const UploadPace& pace() const { return pace_; }

 private:
  struct Account {
    Signal changed;
    Rank worker{};
    uint64_t bytes = 0;
    bool urgent = false;
    bool cancelled = false;
    uint64_t written = 0;
    uint64_t turns = 0;
    // Without streams while it waits.
    Turn turn;
    Instant granted;
    uint64_t trial = 0;
    // It is part of its node's backlog: what no turn has been given for.
    uint64_t ungranted = 0;
  };
  using AccountPtr = std::shared_ptr<Account>;

  struct Share {
    uint64_t backlog = 0;
    size_t streams = 0;
    std::list<AccountPtr> waiting;
  };

  void change_backlog(Rank rank, int64_t bytes);
  void set_ungranted(Account& account, uint64_t bytes);
  Async<Turn> await_turn(AccountPtr account);
  static Async<Turn> await_grant(AccountPtr account);
  void end_turn(Account& account, uint64_t written, bool is_last);
  [[nodiscard]] Share* neediest();
  // Returns how long the next turn must wait for its bytes, if any does.
  std::optional<Duration> grant();
  Task<> keep_granting();
  void reconsider();
  Async<Turn> on_ask(const AskTurn& request);

  Term& term_;
  Cluster& cluster_;
  const DrainSettings settings_;
  std::optional<StreamSearch> search_;
  TokenBucket bucket_;
  UploadPace pace_;
  std::optional<Instant> deadline_;
  std::map<uint64_t, AccountPtr> accounts_;
  std::map<Rank, Share> shares_;
  uint64_t backlog_ = 0;
  size_t busy_streams_ = 0;
  size_t waiting_ = 0;
  Signal changed_;
  bool is_granting_ = false;
};

}  // namespace cistern
