#pragma once

#include "daemon/control/channel.hpp"

namespace cistern {

// Sends `request` to the daemon of `mount_point`, and passes on each line before its outcome. If the daemon
// has ended, or ends meanwhile, the outcome is that of its own last drain.
Outcome ask_daemon(const std::string& mount_point, const Json& request,
                   const std::function<void(const Json&)>& on_line);

// The same for a request that waits for the drain, with progress on a terminal. Returns the exit status.
int wait_for_daemon(const std::string& mount_point, const Json& request);

// Complains unless all went well. Returns the exit status.
int conclude(const Outcome& outcome);

}  // namespace cistern
