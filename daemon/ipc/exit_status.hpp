#pragma once

#include <fmt/format.h>
#include <string_view>

#include "daemon/layer.hpp"

namespace cistern::daemon {

enum ExitStatus : int { kDone = 0, kFailed = 1, kWrongUsage = 2, kDataRemains = 3 };

// The one line on standard error.
inline void complain(std::string_view message) { fmt::print(stderr, "cistern: {}\n", message); }

}  // namespace cistern::daemon
