#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/cache/fetch/chunk_server.hpp"

namespace cistern::daemon {

// The local disks, and the chunks that were read.
struct CacheParts {
  CacheParts(const NodeContext& context, Cluster& cluster, Locator& locator, Tiers own_tiers, ReadSource mode)
      : tiers(std::move(own_tiers)),
        local_disk(tiers.at(context.environment.main_tier).local_disk),
        chunks(tiers, context.settings.tuning),
        fetcher(cluster, chunks, locator, context.buffers, *context.pools.disk, mode,
                context.settings.tuning.fetches_at_once()),
        chunk_server(cluster, chunks, fetcher, context.buffers, *context.pools.disk) {}

  Tiers tiers;
  // That of the journal.
  LocalDisk& local_disk;
  ChunkIndex chunks;
  Fetcher fetcher;
  ChunkServer chunk_server;
};

}  // namespace cistern::daemon
