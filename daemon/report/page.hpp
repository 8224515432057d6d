#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/report/job_summary.hpp"

namespace cistern::daemon {

// One HTML page that runs no script and loads nothing.
std::string render_page(const JobSummary& summary);

}  // namespace cistern::daemon
