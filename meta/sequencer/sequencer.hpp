#pragma once

#include "meta/journal/replication.hpp"
#include "meta/journal/reply_cache.hpp"
#include "meta/sequencer/busy_directories.hpp"
#include "meta/sequencer/term.hpp"

namespace cistern::meta {

// Decides and numbers every change of the job.
class Sequencer {
 public:
  Sequencer(Term& term, Journal& journal, Replication& replication);

  // Every node sees the records up to here.
  [[nodiscard]] Seq visible_seq() const;
  // Their homes must have them too before they are published, or would take them for changes from outside.
  Task<> catch_up_homes() { return busy_.catch_up(); }

  // Notified when a record has become visible or was confirmed, and with each epoch.
  AsyncCondVar& progressed() { return progressed_; }
  // Returns `batching` after that, so that work in the background takes many records at a time.
  Task<> await_progress(Duration batching, Duration timeout = kNoDeadline);
  // Ends that time, for a program that waits.
  void hurry() { hurried_.notify_all(); }

  // No change is made in an epoch before this.
  void open(uint64_t epoch);

  // Holds the job's changes back for as long as the result lives, and waits for those under way.
  Task<Semaphore::Permit> pause();

  // For a change that this node makes as the sequencer. A pause does not hold it back.
  Async<> submit_internal(Change change);

  // Notes that the bytes of all records up to that one are on a disk, except those in `missed`.
  Async<> note_synced(Seq upto, const std::set<Seq>& missed);
  // Makes the journal so far durable.
  Async<> sync() { return replication_.flush(true); }

 private:
  void start_epoch();
  Task<> install(Epoch epoch);
  Task<> keep_noting_visible();
  Async<> enter(bool heeds_pause);
  Async<Changed> carry_out(const Change& change);
  Async<> log();
  Async<> propagate(const std::vector<Effect>& effects, uint32_t origin);
  Async<> tell_homes(const std::vector<Effect>& effects, uint32_t origin);
  Async<> await_visible(Seq seq);

  Async<Changed> on_change(const Change& change);
  Async<LastCalls> on_last_calls(const LastCalls& request);
  Async<> on_confirm(const Confirm& confirm);
  Async<FoundName> on_find(const FindName& request);

  Term& term_;
  Cluster& cluster_;
  Journal& journal_;
  Replication& replication_;
  ReplyCache replies_;
  BusyDirectories busy_;
  AsyncCondVar progressed_;
  AsyncCondVar hurried_;
  Semaphore pause_;
  std::multiset<Seq> propagating_;
  // Of its own changes that are under way.
  std::set<uint32_t> internal_slots_;

  // No crash can undo the records up to here.
  Seq logged_ = 0;
  uint64_t opened_ = 0;
  // What the last sequencer left half done has been finished.
  bool has_caught_up_ = false;
};

}  // namespace cistern::meta
