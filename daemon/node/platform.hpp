#pragma once

#include "daemon/options/options.hpp"
#include "fs/disk/tiers.hpp"
#include "transport/async/alerts.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/base/tuning.hpp"
#include "transport/rpc/secret.hpp"
#include "transport/rpc/transport.hpp"

namespace cistern::daemon {

// What a node takes from the machine that it runs on. Tests give it their own.
struct Platform {
  // UCX where --listen says, threads, and measured disks.
  static Platform real(Loop& loop, BufferPool& buffers, const MountOptions& options, Tuning tuning);

  std::function<Result<std::unique_ptr<Transport>>(Alerts&, Secret)> listen;
  std::function<std::unique_ptr<BlockingPool>(size_t threads)> make_pool;
  std::function<void(Tiers&)> survey_tiers;
  Tuning tuning;
};

// Apart from each other, so that a hung backing store stalls no cached read, uploads no uncached one, a long
// sync no write, and none of them a change of members.
struct Pools {
  std::unique_ptr<BlockingPool> disk;
  std::unique_ptr<BlockingPool> sync;
  std::unique_ptr<BlockingPool> disk_read_ahead;
  std::unique_ptr<BlockingPool> journal;
  std::unique_ptr<BlockingPool> replies;
  std::unique_ptr<BlockingPool> read;
  std::unique_ptr<BlockingPool> drain;
  std::unique_ptr<BlockingPool> job;
  std::unique_ptr<BlockingPool> invalidation;
};

}  // namespace cistern::daemon
