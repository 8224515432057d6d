#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/drain/pacing/anticipation.hpp"
#include "fs/drain/pacing/endgame.hpp"
#include "fs/drain/upload/uploader.hpp"
#include "fs/overflow/overflow.hpp"
#include "fs/replica/partner.hpp"
#include "fs/vfs/inode/settings.hpp"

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
