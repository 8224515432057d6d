#pragma once

#include "daemon/cache/node_environment.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/status/job_index.hpp"
#include "fs/ledger/notes.pb.h"

namespace cistern::daemon {

// Claims the mount point, checks what the options name, and puts in the defaults that depend on this node.
Result<NodeEnvironment> run_preflight(MountOptions& options, const std::filesystem::path& mount_point,
                                      ControlEndpoint& endpoint);

// A successor can't do that again: it has no working directory, and the mount does not answer meanwhile.
void describe_setup(const NodeEnvironment& environment, const MountOptions& options, SetupNote& setup);
Result<NodeEnvironment> resume_environment(MountOptions& options, const SetupNote& setup);

// The first of the `meeting_places` that can be written, or else the last, which it tries to make.
std::filesystem::path usable_meeting_place(const std::filesystem::path& backing);

}  // namespace cistern::daemon
