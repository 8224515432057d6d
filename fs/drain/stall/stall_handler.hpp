#pragma once

#include "fs/drain/stall/reclaimer.hpp"
#include "fs/drain/stall/rescue.hpp"
#include "fs/drain/state/burst_planner.hpp"
#include "fs/drain/state/drain_demands.hpp"
#include "fs/drain/state/drain_progress.hpp"

namespace cistern::fs {

// What the drain does while it can't go on: it makes rescue copies, makes room if asked, tells the user, and
// waits.
class StallHandler {
 public:
  StallHandler(Term& term, const Journal& journal, DrainProgress& progress, DrainDemands& demands,
               const BurstPlanner& planner, const PublishLog& log, const BackingTree& tree, Rescue& rescue,
               Reclaimer& reclaimer);

  // For the error of an attempt that began at `attempted`. Returns when the next is due.
  Task<> hold(Error error, FileTime attempted);
  // Repeats `attempt` until it works. Returns false if the term has ended, or the drain must give up.
  Task<bool> retry(std::function<Async<>()> attempt);

  [[nodiscard]] bool must_give_up() const;
  // For people. Empty if nothing holds the drain up.
  [[nodiscard]] std::string obstacle() const;

 private:
  Task<> make_room();
  Task<> watch();

  Cluster& cluster_;
  Term& term_;
  const Journal& journal_;
  DrainProgress& progress_;
  DrainDemands& demands_;
  const BurstPlanner& planner_;
  const PublishLog& log_;
  const BackingTree& tree_;
  Rescue& rescue_;
  Reclaimer& reclaimer_;
  Backoff backoff_{100ms, 3s};
};

}  // namespace cistern::fs
