#pragma once

#include "daemon/ipc/channel.hpp"
#include "transport/async/loop.hpp"

// A channel to the `cistern` command, on the loop.
namespace cistern::daemon {

// Without a key if the client has gone.
Task<Json> receive_line(Loop& loop, Channel& client);
// Waits until the client has taken it. Returns whether it is still there.
Task<bool> deliver(Loop& loop, Channel& client, Json line);

}  // namespace cistern::daemon
