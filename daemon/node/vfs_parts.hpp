#pragma once

#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cache_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/fuse/ops/vfs.hpp"
#include "fs/vfs/names/inventory.hpp"

namespace cistern {

// The file system as programs see it.
struct VfsParts {
  VfsParts(const NodeContext& context, Cluster& cluster, Kernel& kernel, MetadataParts& metadata,
           CacheParts& cache, BufferParts& writes)
      : settings(context.settings),
        user(User::of_process()),
        changes(cluster, inodes, kernel, *context.pools.invalidation, user, settings),
        freshness(cluster, inodes, metadata.names, settings),
        originals(context.loop, inodes, metadata.locator, cache.chunks, kernel, context.buffers,
                  *context.pools.read),
        reader(context.loop, inodes, freshness, writes.buffer, writes.retriever, cache.chunks, cache.fetcher,
               originals, !context.options.no_fill),
        committer(cluster, inodes, changes, writes.buffer, writes.overflow, writes.endgame, settings),
        syncer(cluster, committer, writes.buffer, *context.pools.disk, settings),
        writer(cluster, freshness, committer, writes.buffer, writes.overflow, *context.pools.disk, settings),
        tree(cluster, inodes, metadata.names, freshness, changes, committer, user, settings),
        attributes(inodes, freshness, changes, writer, committer, user, settings),
        xattrs(inodes, freshness, attributes, metadata.locator, kernel, user, settings),
        holes(inodes, freshness, writer, metadata.locator, kernel, *context.pools.invalidation),
        locks(cluster, inodes, freshness, kernel, *context.pools.invalidation, settings),
        files(cluster.rpc(), inodes, freshness, reader, originals, writer, committer, locks, writes.buffer,
              kernel, user, settings),
        inventory(cluster, metadata.names, inodes, cache.chunks, writes.buffer, context.premises.main_tier),
        calls{settings, inodes,    tree,   attributes, xattrs, files,           reader,
              writer,   committer, syncer, holes,      locks,  metadata.locator} {
    metadata.names.set_sink(changes);
  }

  const Settings& settings;
  User user;
  InodeTable inodes;
  Changes changes;
  Freshness freshness;
  Originals originals;
  Reader reader;
  Committer committer;
  Syncer syncer;
  Writer writer;
  Tree tree;
  Attributes attributes;
  ExtendedAttributes xattrs;
  Holes holes;
  Locks locks;
  Files files;
  Inventory inventory;
  // For the FUSE adapter.
  const Vfs calls;
};

}  // namespace cistern
