#pragma once

#include "daemon/control/channel.hpp"
#include "daemon/node.hpp"

// The parts of `cistern status --json` that are about reading.
namespace cistern {

Json report_cache(const Node& node, const Premises& premises);
Json report_sources(const Node& node, const MountOptions& options);
// Null without one.
Json report_plan(Node& node);

}  // namespace cistern
