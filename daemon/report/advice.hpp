#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/report/job_summary.hpp"

namespace cistern::daemon {

// What a job's figures suggest, the gravest first.
std::vector<Advice> advise(const JobSummary& summary);

}  // namespace cistern::daemon
