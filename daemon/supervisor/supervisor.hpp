#pragma once

#include <functional>

#include "daemon/supervisor/supervisor_link.hpp"

namespace cistern::daemon {

// What each of a mount's processes runs.
struct MountProcesses {
  std::function<int(SupervisorLink&, Ledger&)> daemon;
  // The daemons have the other end of its socket.
  std::function<void(const UniqueFd&)> notifier;
  // In the supervisor, once those two have started.
  std::function<void()> after_forks;
};

// Runs the daemon in a child process, and in another whenever one dies under a mount. It holds the mount's
// descriptors meanwhile, so that programs wait and get no error. Returns the exit status.
//
// It forks, so the process must have one thread, and the job's signals blocked.
Result<int> supervise(const MountProcesses& processes);

}  // namespace cistern::daemon
