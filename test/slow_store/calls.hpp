#pragma once

#include "fs/fuse/session/libfuse.hpp"

#include <fuse.h>

namespace slow_store {

// The calls of a store that shows the working directory. Returns false for an unknown kind.
//
// It is steered by reading attributes of its root, which takes no lock that a paused call could hold:
// "user.NAME=VALUE" changes a setting of conditions.hpp, and "user.counts" gives the counts.
bool add_calls(fuse_operations& calls, const char* kind);

}  // namespace slow_store
