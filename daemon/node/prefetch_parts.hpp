#pragma once

#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cache_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/prefetch/folder_fill.hpp"
#include "fs/prefetch/list/orderer.hpp"
#include "fs/prefetch/list/planner.hpp"
#include "fs/prefetch/list/warmer.hpp"
#include "fs/prefetch/upkeep.hpp"

namespace cistern {

// Reading with no program waiting, and the cache's own upkeep.
struct PrefetchParts {
  PrefetchParts(const NodeContext& context, Cluster& cluster, MetadataParts& metadata, CacheParts& cache,
                BufferParts& writes, Reader& reader)
      : upkeep({cluster, cache.tiers, cache.chunks, writes.buffer, metadata.locator, context.buffers,
                *context.pools.disk},
               context.premises.backing_path.native(), context.settings.store.settling_time()),
        preloader(context.loop, reader, cache.chunks, cache.fetcher, writes.anticipation,
                  *context.pools.disk),
        folder_fill(cluster, metadata.names, reader, cache.chunks, preloader),
        finding{context.loop, metadata.names, *context.pools.disk, context.premises.mount_point},
        planner(finding, cache.chunks, preloader, context.settings.shared),
        warmer(cluster, finding, cache.chunks, preloader),
        orderer(cluster, finding, cache.chunks, writes.buffer) {}

  Upkeep upkeep;
  Preloader preloader;
  FolderFill folder_fill;
  ListFinder::Mount finding;
  Planner planner;
  Warmer warmer;
  Orderer orderer;
};

}  // namespace cistern
