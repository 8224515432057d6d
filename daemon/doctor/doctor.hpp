#pragma once

#include <span>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// `cistern doctor`: tries out what a daemon needs on this node, or on all of a job, and prints each finding
// with its remedy.
int run_doctor(std::span<char*> arguments);

}  // namespace cistern::daemon
