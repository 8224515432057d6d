#pragma once

#include "tools/cistern/process/task_session.hpp"

namespace cistern::cli {

// Runs `command` in the session's mount, and returns its status as `wait` gives it. It gets each signal once,
// after the daemon has heard of a warning. Afterwards all such signals but SIGINT stay blocked, so that they
// end no wait for the drain. If the mount is lost, it is killed and has failed.
int run_child(Words command, TaskSession& session);

}  // namespace cistern::cli
