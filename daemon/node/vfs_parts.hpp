#pragma once

#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cache_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/fuse/ops/vfs.hpp"
#include "fs/vfs/names/location_query.hpp"

namespace cistern::daemon {

// The file system as programs see it.
struct VfsParts {
  VfsParts(const NodeContext& context, Cluster& cluster, Kernel& kernel, MetadataParts& metadata,
           CacheParts& cache, BufferParts& writes)
      : settings(context.settings),
        user(User::of_process()),
        inodes(kernel.ledger()),
        changes(cluster, inodes, kernel, *context.pools.invalidation, user, settings),
        revalidator(cluster, inodes, metadata.names, settings),
        kept_attributes(context.loop, inodes, revalidator, kernel, *context.pools.invalidation, settings),
        originals(context.loop, inodes, metadata.locator, cache.chunks, kernel, context.buffers,
                  *context.pools.read),
        disk_read_ahead(cache.chunks, *context.pools.disk_read_ahead, settings.tuning.chunks_ahead_of_disk()),
        reader(context.loop, inodes, revalidator, writes.buffer, writes.replica_reader, cache.chunks,
               cache.fetcher, originals, disk_read_ahead, *context.pools.disk, settings,
               !context.options.no_fill),
        whole_files(cache.chunks, cache.chunks.capacity() / (context.options.read_only ? 1 : 2)),
        committer(cluster, inodes, changes, writes.buffer, writes.overflow, writes.preemption, settings,
                  kernel.ledger().predecessors()),
        syncer(cluster, committer, writes.buffer, *context.pools.sync, settings),
        writer(cluster, revalidator, committer, writes.buffer, writes.overflow, *context.pools.disk, kernel,
               *context.pools.sync, settings),
        tree(cluster, inodes, metadata.names, revalidator, changes, committer, user, settings),
        links(cluster, inodes, *context.pools.read, context.environment.mount_point,
              context.options.other_places),
        attributes(inodes, revalidator, kept_attributes, changes, writer, committer, user, settings),
        xattrs(inodes, revalidator, attributes, metadata.locator, kernel, user, settings),
        holes(inodes, revalidator, writer, metadata.locator, kernel, *context.pools.invalidation),
        locks(cluster, inodes, revalidator, kernel, *context.pools.invalidation, settings),
        files(cluster.rpc(), inodes, revalidator, reader, whole_files, originals, writer, committer, locks,
              writes.buffer, kernel, *context.pools.sync, user, settings),
        implicit_handles(context.loop, files, locks, *context.pools.invalidation, kernel.ledger()),
        resumer(cluster, inodes, metadata.names, revalidator, changes, files, implicit_handles, locks, writer,
                committer, writes.buffer, kernel, *context.pools.invalidation),
        locations(cluster, metadata.names, inodes, cache.chunks, writes.buffer),
        calls{settings,
              inodes,
              tree,
              links,
              attributes,
              xattrs,
              files,
              implicit_handles,
              reader,
              whole_files,
              writer,
              committer,
              syncer,
              holes,
              locks,
              metadata.locator,
              resumer,
              *context.pools.replies,
              *context.pools.disk,
              *context.pools.sync} {
    metadata.names.set_sink(changes);
  }

  const Settings& settings;
  User user;
  InodeTable inodes;
  MutationClient changes;
  Revalidator revalidator;
  KeptAttributes kept_attributes;
  Originals originals;
  DiskReadAhead disk_read_ahead;
  Reader reader;
  WholeFiles whole_files;
  Committer committer;
  Syncer syncer;
  Writer writer;
  NamespaceOps tree;
  LinkWatch links;
  Attributes attributes;
  ExtendedAttributes xattrs;
  SparseOps holes;
  Locks locks;
  HandleTable files;
  ImplicitHandles implicit_handles;
  Resumer resumer;
  LocationQuery locations;
  // For the FUSE adapter.
  const Vfs calls;
};

}  // namespace cistern::daemon
