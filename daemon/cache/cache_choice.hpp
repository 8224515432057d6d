#pragma once

#include "daemon/cache/node_environment.hpp"
#include "daemon/options/options.hpp"

namespace cistern::daemon {

// Opens the caches that the options name, or else the default one, with what an earlier step has read.
Result<std::vector<CacheDirectory>> open_caches(const MountOptions& options,
                                                const std::filesystem::path& mount_point,
                                                const std::filesystem::path& backing);

// The folders of this node's caches that the job `name` has left when it died.
std::vector<std::filesystem::path> caches_left_by(const std::string& name, const NodeEnvironment& environment,
                                                  const std::string& scratch);

}  // namespace cistern::daemon
