#pragma once

#include "daemon/node/node.hpp"

namespace cistern::daemon {

// Starts the preemption mode when the job's time limit draws near, as measured by how long a drain takes.
Task<> watch_time_limit(Node& node, const Launch& launch);

}  // namespace cistern::daemon
