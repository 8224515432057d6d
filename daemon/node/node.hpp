#pragma once

#include "daemon/cache/node_environment.hpp"
#include "daemon/node/prefetch_parts.hpp"
#include "daemon/node/sequencer_host.hpp"
#include "daemon/node/vfs_parts.hpp"

namespace cistern::daemon {

// One node: its assemblies, each after those that it uses.
struct Node {
  // What is opened for it.
  struct Resources {
    JobDirectory job_directory;
    std::unique_ptr<Alerts> alerts;
    std::unique_ptr<Transport> transport;
    Journal journal;
    Database shard;
    Tiers tiers;
  };

  static Result<std::unique_ptr<Node>> assemble(Loop& loop, BufferPool& buffers, Kernel& kernel,
                                                const MountOptions& options,
                                                const NodeEnvironment& environment, const Platform& platform);

  Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
       const NodeEnvironment& environment, const Platform& platform, Resources resources);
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

}  // namespace cistern::daemon
