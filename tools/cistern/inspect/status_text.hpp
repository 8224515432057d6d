#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/status/job_note.hpp"
#include "tools/cistern/layer.hpp"

// `cistern status` for people, from what `--json` prints.
namespace cistern::cli {

std::string describe_node(const NodeStatus& status);
std::string describe_nodes(const Json& statuses);
std::string describe_note(const JobNote& note);

}  // namespace cistern::cli
