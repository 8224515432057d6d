#pragma once

#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/tree/store_tree.hpp"

namespace cistern {

// Looks for a burst's conflicts before any of it is published, so that it is not held up halfway.
class ConflictCheck {
 public:
  ConflictCheck(const Ledger& ledger, StoreTree& tree, const ConflictPolicy& policy)
      : ledger_(ledger), tree_(tree), policy_(policy) {}

  // Fails with the first that would hold `steps` up. It changes nothing. With `repeats`, the first steps may
  // be half done.
  Async<> check(std::span<const Step> steps, bool repeats);

 private:
  const Ledger& ledger_;
  StoreTree& tree_;
  const ConflictPolicy& policy_;
};

}  // namespace cistern
