#pragma once

#include "daemon/cache/premises.hpp"
#include "daemon/ipc/channel.hpp"
#include "daemon/node/node.hpp"
#include "daemon/status/node_status.hpp"
#include "daemon/telemetry/status.pb.h"
#include "fs/fuse/mount.hpp"
#include "fs/vfs/names/inventory.hpp"

namespace cistern {

// What `cistern status --json` prints. It never waits for the backing store, and only briefly for a peer.
class StatusReporter {
 public:
  StatusReporter(Node& node, const Premises& premises, const MountOptions& options, const Mount& mount,
                 Address metrics);

  Task<NodeStatus> own();
  // By rank. For a member that does not answer, only `rank` and `error`.
  Task<std::vector<Json>> all();

 private:
  Async<Bytes> on_report(const ReportStatus& request);

  Node& node_;
  const Premises& premises_;
  const MountOptions& options_;
  const Mount& mount_;
  // Empty without any.
  Address metrics_;
};

// The part of a status that is about the whole job's drain.
JobDrain report_drain(const DrainState& state);
// The same as a {"progress"} line.
Json report_progress(const DrainState& state);

CheckpointsStatus report_checkpoints(const Pacing& pacing);

// What `cistern where --json` prints of one path.
Json report_whereabouts(const Whereabouts& found);

}  // namespace cistern
