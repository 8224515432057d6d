#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/status/job_note.hpp"

// `cistern status` for people, from what `--json` prints.
namespace cistern {

std::string describe_node(const NodeStatus& status);
std::string describe_nodes(const Json& statuses);
std::string describe_note(const JobNote& note);

}  // namespace cistern
