#pragma once

#include <span>

#include "daemon/control/channel.hpp"

namespace cistern {

// Executes the `cisternd` that is beside this program. Returns only on failure.
Outcome become_daemon(std::span<char*> arguments);

}  // namespace cistern
