#pragma once

#include "fs/drain/bursts.hpp"
#include "fs/drain/publisher.hpp"
#include "meta/journal/sequencer.hpp"

namespace cistern {

// The job's drain, which runs on the sequencer's node: cut a burst, plan it, wait for its uploads, publish
// it, retire its records. Between bursts it uploads ahead. Whatever fails is retried, and holds back all
// behind it.
class Drain {
 public:
  Drain(Cluster& cluster, Sequencer& sequencer, Ledger& ledger, Replication& replication, StoreTree& tree,
        Staging& staging, Graveyard& graveyard, Publisher& publisher);

  Task<> run();
  // For a handover: returns when no burst is half published and no hidden file is left. EBUSY while a burst
  // is held up.
  Async<> suspend();
  void resume();

 private:
  Task<> advance();
  void note_new_records();
  [[nodiscard]] bool has_work(Seq cut) const;
  [[nodiscard]] bool is_done(Seq upto) const { return !has_work(upto) && !sweep_wanted_; }
  Seq choose_cut();
  Task<> settle(Seq cut);
  [[nodiscard]] Plan plan(Seq cut) const;
  Task<> upload_ahead();
  Task<> drain_burst(Seq cut);
  Task<> insist(std::function<Async<>()> attempt);
  Task<> back_off(const Error& error);
  Async<> retire(const Plan& plan);
  Task<> rebase(std::map<FileId, FileId> names_by_file);
  Task<> sweep();

  Async<DrainState> on_await(const AwaitDrain& request);
  Async<> on_writing(const Writing& report);

  Cluster& cluster_;
  Sequencer& sequencer_;
  Ledger& ledger_;
  Replication& replication_;
  StoreTree& tree_;
  Staging& staging_;
  Graveyard& graveyard_;
  Publisher& publisher_;
  Bursts bursts_;
  Signal wanted_;
  Signal advanced_;

  Seq noted_ = 0;
  Seq settled_ = 0;
  Seq forced_ = 0;
  Seq wanted_for_space_ = 0;
  Instant last_burst_;
  Instant next_look_ahead_;
  Instant next_sweep_;
  std::pair<Seq, size_t> looked_ahead_at_;
  std::optional<Error> error_;
  Duration retry_after_{};
  bool sweep_wanted_ = false;
  bool busy_ = false;
  bool suspended_ = false;
};

// From any node: waits until the drain has passed the journal's present end, or with `request.origin` that
// node's last record. `progress` hears of each state, and ends the wait by returning false.
Async<DrainState> await_drain(Cluster& cluster, AwaitDrain request,
                              std::function<bool(const DrainState&)> progress);

}  // namespace cistern
