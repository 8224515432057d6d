#pragma once

#include "fs/replica/replica_map.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// Asks each member what it holds, and has undrained data copied until as many nodes do as the job has asked
// for.
class ReplicaScheduler {
 public:
  ReplicaScheduler(Term& term, Sequencer& sequencer, ReplicaMap& map);

  // Asks as many further nodes to take the record as it needs.
  void assign(Seq seq);
  // Has the writers check their own bytes of what a node that is about to leave has copies of, and mend them
  // from there. Returns whether that is over.
  bool check_originals(Rank leaver);
  // Whether `check_originals` has been called for it.
  [[nodiscard]] bool is_leaving(Rank rank) const { return checked_for_.contains(rank); }

 private:
  void start_epoch(const Epoch& before);
  Task<> collect_report(Rank rank, uint64_t incarnation);
  Task<> run();
  void enqueue(Seq seq, Rank taker);
  Task<> send_queue(Rank taker);
  Task<> request_copies(Rank taker, std::vector<Seq> records);
  Async<> on_damage(const ReportDamage& report);

  Cluster& cluster_;
  Term& term_;
  Sequencer& sequencer_;
  ReplicaMap& map_;
  // Each arrival of a member has its own number, which outdates what was asked of it before.
  std::map<Rank, uint64_t> incarnations_;
  uint64_t last_incarnation_ = 0;
  // The records that were being checked for each leaver's sake.
  std::map<Rank, std::vector<Seq>> checked_for_;
  // The last record from before the last block report was asked for.
  Seq reported_at_ = 0;
  std::map<Rank, std::deque<Seq>> queues_;
};

}  // namespace cistern::fs
