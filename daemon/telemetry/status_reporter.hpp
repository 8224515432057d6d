#pragma once

#include "daemon/cache/node_environment.hpp"
#include "daemon/ipc/channel.hpp"
#include "daemon/node/host_sharing.hpp"
#include "daemon/node/node.hpp"
#include "daemon/status/node_status.hpp"
#include "daemon/telemetry/status.pb.h"
#include "fs/fuse/mount.hpp"
#include "fs/vfs/names/location_query.hpp"

namespace cistern::daemon {

// What `cistern status --json` prints. It never waits for the backing store, and only briefly for a peer.
class StatusReporter {
 public:
  StatusReporter(Node& node, const NodeEnvironment& environment, const MountOptions& options,
                 const Mount& mount, const HostSharing& sharing, uint64_t restarts, Address metrics);

  Task<NodeStatus> own();
  // By rank. For a member that does not answer, only `rank` and `error`.
  Task<std::vector<Json>> all();

 private:
  Async<Bytes> on_report(const ReportStatus& request);

  Node& node_;
  const NodeEnvironment& environment_;
  const MountOptions& options_;
  const Mount& mount_;
  const HostSharing& sharing_;
  uint64_t restarts_;
  // Empty without any.
  Address metrics_;
};

// The part of a status that is about the whole job's drain.
JobDrain report_drain(const DrainStatus& state);
// The same as a {"progress"} line.
Json report_progress(const DrainStatus& state);

CheckpointsStatus report_checkpoints(const Pacing& pacing);

// What `cistern where --json` prints of one path.
Json report_location(const FileLocation& found);

}  // namespace cistern::daemon
