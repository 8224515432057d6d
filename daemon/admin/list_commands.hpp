#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/node/node.hpp"

namespace cistern::daemon {

// Answers `warm`, `plan` and `order`. After the request come any number of {"list"} lines, then {"end"}. Each
// line of a list's text is "NUMBER WEIGHT PATH", with a printable path, and - for no weight.
Task<Outcome> answer_list_command(Node& node, Channel& client, Json request);

}  // namespace cistern::daemon
