#pragma once

#include "meta/journal/replication.hpp"

namespace cistern {

// Decides and numbers every change of the job. Each node has one; it answers only while the epoch names it.
class Sequencer {
 public:
  Sequencer(Cluster& cluster, Ledger& ledger, Replication& replication);

  // Whether this node holds the role. Takes it up on the first call after the epoch has named it.
  bool in_office();
  // Every node sees the records up to here, so they may be published.
  [[nodiscard]] Seq visible_seq() const;
  // Notified when a record has become visible or was confirmed.
  Signal& progressed() { return progressed_; }

  // Holds new changes back until `resume`, and waits for those under way.
  Task<> pause();
  void resume();
  // Tells the homes of `next` what the job has done in the directories that they take over.
  Async<> prepare_homes(const Epoch& next);

 private:
  Async<> enter();
  Async<> spread(const Decision& decision, uint32_t origin);
  Async<Changed> on_change(const Change& change);
  Async<> on_confirm(const Confirm& confirm);
  Async<> on_sync(const SyncJournal& request);
  Async<Entry> on_describe(const Describe& request);
  Async<Located> on_locate(const Locate& request);

  Cluster& cluster_;
  Ledger& ledger_;
  Replication& replication_;
  Signal progressed_;
  std::set<Seq> spreading_;
  bool loaded_ = false;
  bool paused_ = false;
};

}  // namespace cistern
