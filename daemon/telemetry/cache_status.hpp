#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/node/cache_parts.hpp"
#include "daemon/node/host_sharing.hpp"
#include "daemon/status/node_status.hpp"
#include "fs/prefetch/list/plan_prefetcher.hpp"

namespace cistern::daemon {

// The parts of a node's status that are about reading.

CacheStatus report_cache(const CacheParts& cache, const Buffer& buffer, const NodeEnvironment& environment,
                         const HostSharing& sharing);
SourcesStatus report_sources(const CacheParts& cache, const MountOptions& options);
std::optional<PlanStatus> report_plan(const PlanPrefetcher& planner, ChunkIndex& chunks);

}  // namespace cistern::daemon
