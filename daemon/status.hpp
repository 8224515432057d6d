#pragma once

#include "daemon/control/channel.hpp"
#include "daemon/node.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern {

// What `cistern status --json` prints. It never waits for the backing store, and only briefly for a peer.
Task<Json> report_status(Node& node, const Premises& premises, const Mount& mount);

// What `cistern where --json` prints of one path.
Json report_whereabouts(const Whereabouts& found);

}  // namespace cistern
