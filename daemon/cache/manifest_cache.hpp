#pragma once

#include "daemon/cache/node_environment.hpp"

namespace cistern::daemon {

// Makes a cache in `folder` that has the journal of the dead job in `job_directory`, as far as its manifest
// does, and makes it that job's only member. The job's own caches are obsolete once it has been recovered.
// `own` is that of the job that runs now. ENOENT, and nothing is changed, if there is no manifest.
Result<> build_cache_from_manifest(const std::filesystem::path& folder,
                                   const std::filesystem::path& job_directory, CacheOwner own);

}  // namespace cistern::daemon
