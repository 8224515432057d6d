#pragma once

#include "daemon/cache/node_environment.hpp"

namespace cistern::daemon {

// A line for each cache that is on a shared file system, or larger than its disk, and for each dead job's
// beside it. Blocks.
std::vector<std::string> warn_of_caches(const NodeEnvironment& environment);

}  // namespace cistern::daemon
