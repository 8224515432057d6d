#pragma once

#include <span>

#include "daemon/control/channel.hpp"

namespace cistern {

// Joins the nodes' records, as `Recorder` makes them, into what `cistern report --json` prints. There must be
// one at least, and one for each rank at most.
Json summarise(std::span<const Json> records);

}  // namespace cistern
