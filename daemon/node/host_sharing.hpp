#pragma once

#include "daemon/cache/cache_registry.hpp"
#include "daemon/node/node.hpp"

namespace cistern::daemon {

// Makes a node's caches known to the user's other jobs on the host, reads from theirs, and keeps each to its
// share of its disk and of its budget.
class HostSharing {
 public:
  // Blocks.
  HostSharing(Node& node, const NodeEnvironment& environment, const MountOptions& options);

  Task<> run();
  [[nodiscard]] const CacheRegistration& registration(size_t tier) const { return registrations_.at(tier); }
  // Of each tier, in the measure of its size.
  [[nodiscard]] uint64_t share(size_t tier) const { return shares_.at(tier); }

 private:
  // Returns whether that is likely to change soon.
  bool divide_space();

  Node& node_;
  std::vector<CacheRegistration> registrations_;
  std::deque<std::atomic<uint64_t>> shares_;
};

}  // namespace cistern::daemon
