#pragma once

#include <functional>

#include "daemon/supervisor/supervisor_link.hpp"

namespace cistern::daemon {

// Runs `daemon` in a child process, and in another whenever one dies under a mount. It holds the mount's
// descriptors meanwhile, so that programs wait and get no error. Returns the exit status.
//
// It forks, so the process must have one thread, and the job's signals blocked. `after_fork` lets go of what
// only the first daemon is to have.
Result<int> supervise(const std::function<int(SupervisorLink&, Ledger&)>& daemon,
                      const std::function<void()>& after_fork);

}  // namespace cistern::daemon
