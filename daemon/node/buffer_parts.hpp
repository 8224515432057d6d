#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/drain/pacing/checkpoint_preparer.hpp"
#include "fs/drain/pacing/preemption_mode.hpp"
#include "fs/drain/upload/uploader.hpp"
#include "fs/overflow/overflow.hpp"
#include "fs/replica/replica_service.hpp"
#include "fs/vfs/inode/settings.hpp"

namespace cistern::daemon {

// Written bytes, from this node's disk to other nodes and to the backing store.
struct BufferParts {
  BufferParts(const NodeContext& context, Cluster& cluster, BlobDisks disks)
      : buffer(cluster, std::move(disks), context.buffers, *context.pools.disk, *context.pools.sync),
        spills(cluster, context.environment.backing, context.buffers, *context.pools.drain),
        replica_reader(cluster, buffer, spills),
        replica_service(cluster, buffer, context.buffers, *context.pools.disk,
                        context.settings.tuning.copies_at_once()),
        preemption(cluster),
        uploader(cluster, context.environment.backing, replica_reader, *context.pools.drain),
        overflow(cluster, buffer, spills, context.settings.fsync == Durability::kPeer),
        preparer(cluster, buffer, *context.pools.disk) {}

  Buffer buffer;
  Spills spills;
  ReplicaReader replica_reader;
  ReplicaService replica_service;
  PreemptionMode preemption;
  Uploader uploader;
  Overflow overflow;
  CheckpointPreparer preparer;
};

}  // namespace cistern::daemon
