#pragma once

#include <span>

#include "daemon/ipc/channel.hpp"
#include "daemon/report/job_summary.hpp"
#include "daemon/report/node_record.hpp"

namespace cistern::daemon {

// Joins the nodes' records. There must be one at least, and one for each rank at most.
JobSummary summarise(std::span<const NodeRecord> records);

}  // namespace cistern::daemon
