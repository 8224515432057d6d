#pragma once

#include "meta/cluster/cluster.hpp"
#include "transport/async/task_group.hpp"

namespace cistern::meta {

// The time for which this node is the sequencer. The sequencer's parts run their tasks, answer requests and
// hear of epochs through this, so that they can all be stopped together.
//
// Stopping is cooperative, since a task may be waiting for a thread that uses its variables: calls to other
// nodes fail, the listeners wake the tasks that wait, and those see `is_active`. The node rejoins the job
// only after that, so no task may wait for the rejoin, not even inside a call to this node.
class Term {
 public:
  explicit Term(Cluster& cluster)
      : cluster_(cluster), number_(cluster.epoch().term()), tasks_(cluster.loop()) {}

  [[nodiscard]] Cluster& cluster() const { return cluster_; }
  [[nodiscard]] Loop& loop() const { return cluster_.loop(); }

  // Once false, always false.
  [[nodiscard]] bool is_active() const { return is_active_; }
  // Only then may it speak for the job.
  [[nodiscard]] bool holds_lease() const { return is_active_ && cluster_.has_lease(); }

  void spawn(std::move_only_function<Task<>()> start) { tasks_.spawn(std::move(start)); }
  // For a coroutine from outside that uses the term's parts.
  [[nodiscard]] TaskGroup::Guard enter() { return tasks_.enter(); }

  // As Rpc::serve, while it is active and has its lease.
  template <class Service, class Member>
  void serve(Service* service, Member method) {
    add_handler(Rpc::handler_of(service, method), true);
  }
  template <class Service, class Member>
  void serve_without_lease(Service* service, Member method) {
    add_handler(Rpc::handler_of(service, method), false);
  }

  // `listener` hears of the term's first epoch, of each later one, and of the one that ends it.
  void on_epoch(Cluster::Listener listener) { listeners_.push_back(std::move(listener)); }

  // For its owner. An epoch with another sequencer stops it; destroy it only after `join`.
  void start_epoch(const Epoch& before);
  Task<> join() { return tasks_.join(); }

 private:
  void add_handler(Rpc::Handler handler, bool needs_lease);

  Cluster& cluster_;
  const uint64_t number_;
  bool is_active_ = true;
  TaskGroup tasks_;
  std::vector<Method> methods_;
  std::vector<Cluster::Listener> listeners_;
};

}  // namespace cistern::meta
