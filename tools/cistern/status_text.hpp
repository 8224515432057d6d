#pragma once

#include "daemon/control/channel.hpp"

// `cistern status` for people, from what `--json` prints.
namespace cistern {

std::string describe_node(const Json& status);
std::string describe_nodes(const Json& statuses);
std::string describe_note(const Json& note);

}  // namespace cistern
