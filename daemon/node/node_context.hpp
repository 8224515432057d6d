#pragma once

#include "daemon/cache/node_environment.hpp"
#include "daemon/node/platform.hpp"
#include "fs/vfs/inode/settings.hpp"

namespace cistern::daemon {

// What every assembly of a node is given.
struct NodeContext {
  Loop& loop;
  BufferPool& buffers;
  const Pools& pools;
  const MountOptions& options;
  const NodeEnvironment& environment;
  const Settings& settings;
};

}  // namespace cistern::daemon
