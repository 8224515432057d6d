#pragma once

#include "daemon/options/options.hpp"

namespace cistern::daemon {

// For a launcher that numbers no nodes: the hosts report in the job directory until all are there, and this
// sets `nodes` and `rank`. Does nothing for other launchers. Blocks for up to the meet timeout.
Result<> take_roll_call(MountOptions& options, const std::filesystem::path& job_directory);

}  // namespace cistern::daemon
