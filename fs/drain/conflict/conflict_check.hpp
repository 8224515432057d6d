#pragma once

#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/tree/backing_tree.hpp"

namespace cistern::fs {

// Looks for a burst's conflicts before any of it is published, so that it is not held up halfway.
class ConflictCheck {
 public:
  ConflictCheck(const Journal& journal, BackingTree& tree, const ConflictPolicy& policy)
      : journal_(journal), tree_(tree), policy_(policy) {}

  // Fails with the first that would hold `steps` up. It changes nothing. With `repeats`, the first steps may
  // be half done.
  Async<> check(std::span<const Step> steps, bool repeats);

 private:
  const Journal& journal_;
  BackingTree& tree_;
  const ConflictPolicy& policy_;
};

}  // namespace cistern::fs
