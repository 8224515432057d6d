#pragma once

#include "daemon/cache/premises.hpp"
#include "daemon/node/prefetch_parts.hpp"
#include "daemon/node/sequencer_host.hpp"
#include "daemon/node/vfs_parts.hpp"

namespace cistern {

// One node: its assemblies, each after those that it uses.
struct Node {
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
                                                const Platform& platform);

  Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
       const Premises& premises, const Platform& platform, Equipment equipment);
  ~Node();

  // Once the loop has stopped: ends all threads and coroutines, before anything that they use is destroyed.
  void halt();

  Loop& loop;
  const Settings settings;
  const Pools pools;
  const NodeContext context;

  ClusterParts peers;
  Cluster& cluster;
  MetadataParts metadata;
  CacheParts cache;
  BufferParts writes;
  SequencerHost sequencer;
  VfsParts vfs;
  PrefetchParts prefetch;

 private:
  bool is_halted_ = false;
};

}  // namespace cistern
