#pragma once

#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cache_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/prefetch/cache_maintenance.hpp"
#include "fs/prefetch/folder_fill.hpp"
#include "fs/prefetch/list/orderer.hpp"
#include "fs/prefetch/list/plan_prefetcher.hpp"
#include "fs/prefetch/list/warmer.hpp"

namespace cistern::daemon {

// Reading with no program waiting, and the cache's own upkeep.
struct PrefetchParts {
  PrefetchParts(const NodeContext& context, Cluster& cluster, MetadataParts& metadata, CacheParts& cache,
                BufferParts& writes, Reader& reader)
      : maintenance({cluster, cache.tiers, cache.chunks, writes.buffer, metadata.locator, context.buffers,
                     *context.pools.disk},
                    context.environment.backing_path.native(), context.settings.store.settling_time()),
        prefetcher(context.loop, reader, cache.chunks, cache.fetcher, writes.preparer, *context.pools.disk),
        folder_fill(cluster, metadata.names, reader, cache.chunks, prefetcher),
        finding{context.loop, metadata.names, *context.pools.disk, context.environment.mount_point},
        planner(finding, cache.chunks, prefetcher, context.settings.shared),
        warmer(cluster, finding, cache.chunks, prefetcher),
        orderer(cluster, finding, cache.chunks, writes.buffer) {}

  CacheMaintenance maintenance;
  ChunkPrefetcher prefetcher;
  FolderFill folder_fill;
  ListFinder::Mount finding;
  PlanPrefetcher planner;
  Warmer warmer;
  Orderer orderer;
};

}  // namespace cistern::daemon
