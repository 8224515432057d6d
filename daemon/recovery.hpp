#pragma once

#include <span>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// `cistern recover` for one cache: takes part in its job once more, without a mount, until all has drained.
int run_recovery(std::span<char*> arguments);

}  // namespace cistern::daemon
