#pragma once

#include "daemon/cache_directory.hpp"
#include "daemon/control/options.hpp"

// What a daemon sets up for its whole process.
namespace cistern {

constexpr size_t kTransferBuffers = 24;

// Before any thread starts, so that all of them inherit the mask. The result is readable once it is to stop.
Descriptor take_over_signals();

// Its log, umask, working directory and limits.
void settle_process(const MountOptions& options, const CacheDirectory& cache);

}  // namespace cistern
