#pragma once

#include <map>
#include "daemon/cache/node_environment.hpp"
#include "daemon/options/options.hpp"

namespace cistern::daemon {

// Opens the caches that the options name, or else the default one, with what an earlier step has read.
Result<std::vector<CacheDirectory>> open_caches(const MountOptions& options,
                                                const std::filesystem::path& mount_point,
                                                const std::filesystem::path& backing);

// Those on this host that killed steps and attempts of this allocation have left, by their jobs.
std::multimap<std::string, std::filesystem::path> caches_of_earlier_attempts(
    const NodeEnvironment& environment, const MountOptions& options);

}  // namespace cistern::daemon
