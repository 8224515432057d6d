#pragma once

#include "daemon/lifecycle/mount_lifecycle.hpp"

namespace cistern::daemon {

// The job may be killed soon.
Task<> heed_warning(Node& node);

// Takes warnings from `signals`, a signalfd, and ends the mount as its scope says.
Task<> heed_signals(int signals, Node& node, MountLifecycle& lifecycle, const MountOptions& options);

}  // namespace cistern::daemon
