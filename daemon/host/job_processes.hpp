#pragma once

#include <string>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// Whether a process on this machine has `setting`, as NAME=VALUE, in its environment, and not the variable
// `unless`.
bool has_process_with(const std::string& setting, std::string_view unless = {});

}  // namespace cistern::daemon
