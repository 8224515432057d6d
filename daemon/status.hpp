#pragma once

#include "daemon/control/channel.hpp"
#include "daemon/node.hpp"

namespace cistern {

// What `cistern status --json` prints. It never waits for the backing store, and only briefly for a peer.
Task<Json> report_status(Node& node, const Premises& premises);

// What `cistern where --json` prints of one path.
Json report_whereabouts(const Whereabouts& found);

}  // namespace cistern
