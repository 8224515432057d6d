#pragma once

#include <deque>

#include "meta/cluster/placement.hpp"

namespace cistern::meta {

// The latest changes of members. An epoch lists them all and goes to all, so sending it whole would cost the
// square of their number.
class EpochHistory {
 public:
  void note(const Epoch& before, const Epoch& after);
  // For a node that knows the epoch of that number.
  [[nodiscard]] EpochUpdate update(uint64_t known, const Epoch& present) const;

 private:
  // Of consecutive epochs.
  std::deque<EpochDifference> differences_;
};

Epoch with_difference(const Epoch& before, const EpochDifference& difference);

}  // namespace cistern::meta
