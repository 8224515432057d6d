#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/report/node_record.hpp"

namespace cistern::daemon {

// A node's status and read times, in Prometheus's text format. Only the sequencer has the whole job's
// figures, so that a sum over the nodes is right.
std::string render_metrics(const NodeStatus& status, const BySource<ReadTimes>& read_times);

}  // namespace cistern::daemon
