#pragma once

#include "daemon/control/channel.hpp"
#include "daemon/control/node_status.hpp"
#include "daemon/node/cache_parts.hpp"
#include "fs/prefetch/planner.hpp"

namespace cistern {

// The parts of a node's status that are about reading.

CacheStatus report_cache(const CacheParts& cache, const Buffer& buffer, const Premises& premises);
SourcesStatus report_sources(const CacheParts& cache, const MountOptions& options);
std::optional<PlanStatus> report_plan(const Planner& planner, ChunkIndex& chunks);

}  // namespace cistern
