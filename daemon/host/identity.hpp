#pragma once

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

// For `--user`: root takes the ids, groups and home of the user with that name or number. With `to_mount`,
// the process's capabilities are left for the caller to cut down, and the user's folder under
// kRootsRendezvous is made. Returns whether the identity has changed.
Result<bool> become_user(const std::string& name, bool to_mount);

}  // namespace cistern::daemon
