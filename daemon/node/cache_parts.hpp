#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/cache/fetch/chunk_server.hpp"

namespace cistern {

// The local disks, and the chunks that were read.
struct CacheParts {
  CacheParts(const NodeContext& context, Cluster& cluster, Locator& locator, Tiers own_tiers, ReadSource mode)
      : tiers(std::move(own_tiers)),
        store(tiers.at(context.premises.main_tier).store),
        chunks(tiers),
        fetcher(cluster, chunks, locator, context.buffers, *context.pools.disk, mode),
        chunk_server(cluster, chunks, fetcher, context.buffers, *context.pools.disk) {}

  Tiers tiers;
  // That of the journal and the writes.
  Store& store;
  ChunkIndex chunks;
  Fetcher fetcher;
  ChunkServer chunk_server;
};

}  // namespace cistern
