#pragma once

#include "daemon/cache/cache_directory.hpp"
#include "daemon/options/options.hpp"

namespace cistern::daemon {

// A mount's place in the folders that it names with --cache, which other jobs may be using too.
struct CachePartition {
  size_t number = 1;
  // Keeps others from choosing, until this one has opened its caches.
  UniqueFd turn;
};

// The one that this job has used before, or else the fullest that no job needs. Blocks.
Result<CachePartition> choose_cache_partition(const std::vector<std::filesystem::path>& named,
                                              const MountOptions& options,
                                              const std::filesystem::path& mount_point,
                                              const std::filesystem::path& backing);

}  // namespace cistern::daemon
