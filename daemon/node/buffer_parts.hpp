#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/buffer/partner.hpp"
#include "fs/drain/anticipation.hpp"
#include "fs/drain/endgame.hpp"
#include "fs/drain/overflow.hpp"
#include "fs/drain/uploader.hpp"
#include "fs/vfs/settings.hpp"

namespace cistern {

// Written bytes, from this node's disk to other nodes and to the backing store.
struct BufferParts {
  BufferParts(const NodeContext& context, Cluster& cluster, Store& store)
      : buffer(cluster, store, context.buffers, *context.pools.disk),
        spills(cluster, context.premises.backing, context.buffers, *context.pools.drain),
        retriever(cluster, buffer, spills),
        partner(cluster, buffer, context.buffers, *context.pools.disk),
        endgame(cluster),
        uploader(cluster, context.premises.backing, retriever, *context.pools.drain),
        overflow(cluster, buffer, spills, context.settings.fsync == Durability::kPeer),
        anticipation(cluster, buffer, *context.pools.disk) {}

  Buffer buffer;
  Spills spills;
  Retriever retriever;
  Partner partner;
  Endgame endgame;
  Uploader uploader;
  Overflow overflow;
  Anticipation anticipation;
};

}  // namespace cistern
