#pragma once

#include "daemon/node/platform.hpp"
#include "daemon/premises.hpp"
#include "fs/vfs/settings.hpp"

namespace cistern {

// What every assembly of a node is given.
struct NodeContext {
  Loop& loop;
  BufferPool& buffers;
  const Pools& pools;
  const MountOptions& options;
  const Premises& premises;
  const Settings& settings;
};

}  // namespace cistern
