#pragma once

#include "daemon/lifecycle/lifetime.hpp"

namespace cistern {

// The job may be killed soon.
Task<> heed_warning(Node& node);

// Takes warnings from `signals`, a signalfd, and ends the mount as its scope says.
Task<> heed_signals(int signals, Node& node, Lifetime& lifetime, const MountOptions& options);

}  // namespace cistern
