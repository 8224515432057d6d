#pragma once

#include "meta/journal/receipt_book.hpp"
#include "meta/journal/replication.hpp"

namespace cistern {

// Decides and numbers every change of the job. Each node has one; it answers only while the epoch names it,
// and it has its lease.
class Sequencer {
 public:
  Sequencer(Cluster& cluster, Ledger& ledger, Replication& replication);

  [[nodiscard]] bool in_office() const { return cluster_.is_sequencer() && cluster_.has_lease(); }
  // Whether all members know the present epoch.
  [[nodiscard]] bool is_installed() const { return installed_ == cluster_.epoch().number(); }

  // Every node sees the records up to here, so they may be published.
  [[nodiscard]] Seq visible_seq() const;

  // Notified when a record has become visible or was confirmed, and with each epoch.
  Signal& progressed() { return progressed_; }

  // No change is made in an epoch before this.
  void open(uint64_t epoch);

  // Holds the job's changes back for as long as the result lives, and waits for those under way.
  Task<Semaphore::Permit> pause();

  // For a change that this node makes as the sequencer. A pause does not hold it back.
  Async<> decree(Change change);

  // Makes the journal so far durable, and notes that the data is, up to that record.
  Async<> sync(Seq upto);

 private:
  void start_epoch(const Epoch& before);
  Task<> install(Epoch epoch);
  Async<> enter(bool heeds_pause);
  Async<Changed> carry_out(const Change& change);
  Async<> spread(std::vector<Effect> effects, uint32_t origin);
  Async<> await_visible(Seq seq);

  Async<Changed> on_change(const Change& change);
  Async<> on_confirm(const Confirm& confirm);
  Async<Apply> on_read_changes(const ReadChanges& request);
  Async<Entry> on_describe(const Describe& request);
  Async<Located> on_locate(const Locate& request);

  Cluster& cluster_;
  Ledger& ledger_;
  Replication& replication_;
  ReceiptBook receipts_;
  Signal progressed_;
  Semaphore pause_;
  std::multiset<Seq> spreading_;
  uint64_t installed_ = 0;
  uint64_t opened_ = 0;
  // The term in which what the last sequencer left half done was finished.
  uint64_t caught_up_ = 0;
};

}  // namespace cistern
