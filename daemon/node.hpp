#pragma once

#include "daemon/cache_directory.hpp"
#include "daemon/control/options.hpp"
#include "daemon/succession.hpp"
#include "fs/backing/lister.hpp"
#include "fs/drain/observer.hpp"
#include "fs/fuse/mount.hpp"
#include "fs/vfs/inventory.hpp"
#include "meta/cluster/meeting.hpp"
#include "meta/shard/lock_home.hpp"
#include "meta/shard/shard.hpp"

namespace cistern {

// What must be opened, and may be refused, before a node can be put together.
struct Premises {
  std::filesystem::path mount_point;
  std::filesystem::path backing_path;
  Backing backing;
  CacheDirectory cache;
};

// The parts of one node, wired together, each after those that it uses. It has no behaviour of its own.
struct Node {
  static Result<std::unique_ptr<Node>> assemble(Loop& loop, BufferPool& buffers, const MountOptions& options,
                                                const Premises& premises);

  Node(Loop& event_loop, BufferPool& buffers, const MountOptions& options, const Premises& premises,
       JobDirectory job, std::unique_ptr<Transport> network, Ledger journal, Database directories,
       Descriptor data);
  // Ends all coroutines first, since they refer to the parts.
  ~Node();

  Loop& loop;
  const Settings settings;
  // Apart from each other, so that a hung backing store stalls no cached read, and uploads no uncached one.
  BlockingPool disk_threads;
  BlockingPool read_threads;
  BlockingPool drain_threads;
  BlockingPool invalidation_threads;

  std::unique_ptr<Transport> transport;
  Rpc rpc;
  Cluster cluster;
  JobDirectory job_directory;
  Meeting meeting;
  Ledger ledger;
  Replication replication;
  Sequencer sequencer;
  Locator locator;
  Lister lister;
  Rows rows;
  Shard shard;
  Names names;
  LockHome lock_home;

  Store store;
  ChunkIndex chunks;
  Fetcher fetcher;
  Buffer buffer;
  Uploader uploader;
  StoreTree store_tree;
  Staging staging;
  Graveyard graveyard;
  Observer observer;
  Publisher publisher;
  Drain drain;
  Succession succession;

  User user;
  InodeTable inodes;
  std::unique_ptr<Mount> mount;
  Changes changes;
  Freshness freshness;
  Reader reader;
  Writer writer;
  Tree tree;
  Attributes attributes;
  ExtendedAttributes xattrs;
  Holes holes;
  Locks locks;
  Files files;
  Inventory inventory;
};

}  // namespace cistern
