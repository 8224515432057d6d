#pragma once

#include "daemon/premises.hpp"
#include "fs/backing/lister.hpp"
#include "fs/buffer/partner.hpp"
#include "fs/cache/chunk_server.hpp"
#include "fs/drain/drain.hpp"
#include "fs/drain/sync_barrier.hpp"
#include "fs/prefetch/folder_fill.hpp"
#include "fs/prefetch/orderer.hpp"
#include "fs/prefetch/planner.hpp"
#include "fs/prefetch/upkeep.hpp"
#include "fs/prefetch/warmer.hpp"
#include "fs/vfs/extended_attributes.hpp"
#include "fs/vfs/files.hpp"
#include "fs/vfs/holes.hpp"
#include "fs/vfs/inventory.hpp"
#include "fs/vfs/tree.hpp"
#include "meta/shard/lock_home.hpp"
#include "meta/shard/shard.hpp"

namespace cistern {

// The parts of one node, wired together, each after those that it uses. It has no behaviour of its own.
struct Node {
  using Listen = std::function<Result<std::unique_ptr<Transport>>(Alerts&, Secret)>;

  // What is opened for it.
  struct Equipment {
    JobDirectory job_directory;
    std::unique_ptr<Alerts> alerts;
    std::unique_ptr<Transport> transport;
    Ledger ledger;
    Database shard;
    Tiers tiers;
  };

  static Result<std::unique_ptr<Node>> assemble(Loop& loop, BufferPool& buffers, Kernel& kernel,
                                                const MountOptions& options, const Premises& premises,
                                                const Listen& listen);
  // Where --listen says.
  static Listen over_ucx(Loop& loop, BufferPool& buffers, const MountOptions& options);

  Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
       const Premises& premises, Equipment equipment);
  // Ends all coroutines first, since they refer to the parts.
  ~Node();

  Loop& loop;
  const Settings settings;

  // Apart from each other, so that a hung backing store stalls no cached read, uploads no uncached one, and
  // neither a change of members.
  BlockingPool disk_threads;
  BlockingPool read_threads;
  BlockingPool drain_threads;
  BlockingPool job_threads;
  BlockingPool invalidation_threads;

  std::unique_ptr<Alerts> alerts;
  std::unique_ptr<Transport> transport;
  Rpc rpc;
  Cluster cluster;
  Heartbeats heartbeats;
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

  Tiers tiers;
  // That of the journal and the writes.
  Store& store;
  ChunkIndex chunks;
  Fetcher fetcher;
  ChunkServer chunk_server;
  Buffer buffer;
  Spills spills;
  Retriever retriever;
  Partner partner;

  Endgame endgame;
  Uploader uploader;
  Custody custody;
  SyncBarrier sync_barrier;
  Overflow overflow;
  Anticipation anticipation;
  Turns turns;
  Pacer pacer;
  BurstLog burst_log;
  StoreTree store_tree;
  Staging staging;
  Graveyard graveyard;
  Observer observer;
  Conflicts conflicts;
  Publisher publisher;
  Orphans orphans;
  Rescue rescue;
  Reclaimer reclaimer;
  Drain drain;
  Succession succession;

  User user;
  InodeTable inodes;
  Changes changes;
  Freshness freshness;
  Originals originals;
  Reader reader;
  Writer writer;
  Tree tree;
  Attributes attributes;
  ExtendedAttributes xattrs;
  Holes holes;
  Locks locks;
  Files files;
  Inventory inventory;

  Upkeep upkeep;
  Preloader preloader;
  FolderFill folder_fill;
  ListFinder::Mount finding;
  Planner planner;
  Warmer warmer;
  Orderer orderer;
};

}  // namespace cistern
