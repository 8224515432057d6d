#pragma once

#include "daemon/control/channel.hpp"

namespace cistern {

// Sends `command` for a path in one of this user's mounts, which need not exist. A failure's message names
// it.
Outcome ask_about_path(const std::string& path, const std::string& command,
                       const std::function<void(const Json&)>& on_line);

}  // namespace cistern
