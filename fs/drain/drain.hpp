#pragma once

#include "fs/buffer/spills.hpp"
#include "fs/drain/bursts.hpp"
#include "fs/drain/endgame.hpp"
#include "fs/drain/losses.hpp"
#include "fs/drain/observer.hpp"
#include "fs/drain/orphans.hpp"
#include "fs/drain/publisher.hpp"
#include "fs/drain/reclaimer.hpp"
#include "fs/drain/rescue.hpp"
#include "meta/journal/succession.hpp"

namespace cistern {

// The job's drain, which runs on the sequencer's node: cut a burst, plan it, wait for its uploads, check it,
// publish it, retire its records. Between bursts it uploads ahead. Whatever fails is retried, and holds back
// all behind it. A new sequencer goes on where the last one was.
class Drain final : public Duties {
 public:
  struct Parts {
    Sequencer& sequencer;
    Ledger& ledger;
    Replication& replication;
    Custody& custody;
    Spills& spills;
    BurstLog& log;
    StoreTree& tree;
    Staging& staging;
    Graveyard& graveyard;
    Publisher& publisher;
    Observer& observer;
    Orphans& orphans;
    Rescue& rescue;
    Reclaimer& reclaimer;
    const Endgame& endgame;
    Pacer& pacer;
    Alerts& alerts;
  };

  Drain(Cluster& cluster, Parts parts);

  Task<> run();

  // What is undrained, and how long that will take; as of a moment ago if that is much. Only the sequencer
  // knows.
  [[nodiscard]] DrainState outlook() const { return backlog(false).state; }

  Result<> may_leave(Rank rank) override;
  // Returns when no burst is half published and no hidden file is left.
  Async<> suspend() override;
  void resume() override;
  [[nodiscard]] bool is_at_rest() const override { return tasks_ == 0; }

 private:
  // What holds the drain up.
  struct Setback {
    Error error;
    // When the attempt began that met it.
    FileTime attempted = 0;
    Duration pause{};

    [[nodiscard]] bool is_lasting() const { return !is_transient(error); }
  };

  // A `drain --make-room`, and what has come of it.
  struct RoomRequest {
    FileTime since = 0;
    bool force = false;
    Instant lapses;
    // Nothing more goes before then.
    Instant resumes;
    std::set<std::string> removed;
    std::string refusal;
  };
  // What takes a pass over all records to find out.
  struct Backlog {
    DrainState state;
    std::map<Rank, uint64_t> unprotected_bytes;
    Seq last = 0;
    uint64_t epoch = 0;
    Instant expiry;
  };
  // All that starts afresh with a term.
  struct Term {
    Bursts bursts;
    // The burst that is being published.
    std::optional<Plan> burst;
    Seq noted = 0;
    // The records up to this one are an earlier sequencer's, whose times say nothing now.
    Seq inherited = 0;
    Seq settled = 0;
    Seq forced = 0;
    // The epoch up to which dead daemons' files have been seen to.
    uint64_t orphans_settled = 0;
    Instant next_look_ahead;
    Instant next_sweep;
    std::pair<Seq, size_t> looked_ahead_at;
    std::vector<BlobId> spills;
    std::optional<Setback> setback;
    std::vector<std::string> lost;
    // Of a setback that lasts: see Losses.
    bool is_unsynced_tail = false;
    // When someone last began to wait; when the user last asked to give up, and when that was last done.
    FileTime retry_asked = 0;
    FileTime give_up_asked = 0;
    FileTime given_up = 0;
    FileTime give_up_failed = 0;
    // Nothing is given up for someone who no longer waits.
    Instant give_up_lapses;
    bool user_gives_up = false;
    bool is_giving_up = false;
    std::string settlement;
    RoomRequest room;
    // Of the uploads that the store last had no room for.
    uint64_t unfitting_bytes = 0;
    bool sweep_wanted = false;
    bool is_sweeping = false;
    // The last sequencer's uploads and burst are known.
    bool taken_over = false;
    // The uploads that calls of `close` wait for.
    std::shared_ptr<const Plan> closing;
    Instant next_closing_plan;
    // Without details, and with them.
    mutable std::array<Backlog, 2> backlogs;
  };

  // drain.cpp
  Task<> serve_term();
  Task<> watch_records();
  Task<> watch_members();
  Task<> advance();
  void note_new_records();
  [[nodiscard]] bool has_work(Seq cut) const;
  [[nodiscard]] bool needs_sweep() const;
  Task<> settle(Seq cut);
  [[nodiscard]] Plan plan(const Records& records, Seq cut, const Losses& losses) const;
  Task<> upload_ahead(const Losses& losses);
  Task<> sweep();

  // drain_burst.cpp
  Task<> drain_burst(Plan burst, Seq cut);
  Async<> await_uploads(const Plan& burst);
  Async<> upload_what_fits(Plan& burst, Seq& cut);
  [[nodiscard]] std::optional<Seq> earlier_cut(const Plan& unfitting, Seq cut) const;
  Task<> publish(bool repeats);
  Task<bool> insist(std::function<Async<>()> attempt);
  Async<> retire(std::vector<Seq> records, bool published);
  Task<> rebase(const Plan& burst);

  // drain_setbacks.cpp
  [[nodiscard]] Losses assess(bool counts_open = false) const;
  [[nodiscard]] Error describe(const Losses& losses) const;
  Task<> hold(Error error, FileTime attempted);
  Task<> make_room();
  Task<> watch_setbacks();
  Task<> drain_logs();
  [[nodiscard]] bool is_asked_to_give_up() const;
  [[nodiscard]] bool must_give_up() const;
  Async<> give_up();

  // drain_requests.cpp
  [[nodiscard]] bool is_done(const AwaitDrain& request, Seq upto) const;
  void note_wishes(const AwaitDrain& request, FileTime since);

  Async<DrainState> on_await(const AwaitDrain& request);
  Async<> on_writing(const Writing& report);

  // drain_closing.cpp
  [[nodiscard]] bool may_plan_closing(Seq closing) const;
  void plan_closing();
  Async<UploadState> on_await_uploads(const AwaitUploads& request);

  // drain_report.cpp
  [[nodiscard]] DrainState report(const AwaitDrain& request, Seq upto, FileTime since) const;

  // Empty if nothing holds the drain up.
  [[nodiscard]] std::string obstacle() const;
  [[nodiscard]] const Backlog& backlog(bool with_details) const;
  [[nodiscard]] DrainState survey_backlog() const;
  void add_unprotected(DrainState& state, const Backlog& known, Rank origin) const;
  void add_paths(DrainState& state) const;

  Cluster& cluster_;
  Parts parts_;
  Ledger& ledger_;
  Signal wanted_;
  Signal advanced_;
  Term term_;
  size_t tasks_ = 0;
  uint64_t largest_burst_bytes_ = 0;
  bool busy_ = false;
  // The records have been given up, and the mount is being made to agree.
  bool settling_ = false;
  bool suspended_ = false;
};

// The first twenty.
std::string list_names(const std::set<std::string>& names);

}  // namespace cistern
