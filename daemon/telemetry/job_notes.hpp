#pragma once

#include "daemon/node/node.hpp"

// The daemon's side of daemon/status/job_note.hpp.
namespace cistern::daemon {

// Writes the note whenever this node is the sequencer.
Task<> keep_job_note(Node& node, const NodeEnvironment& environment, const MountOptions& options);

// A line for each of the last few dead jobs on this backing directory that left something undrained. Before
// this job writes its own note. Blocks.
std::vector<std::string> name_leftovers(const NodeEnvironment& environment, const MountOptions& options,
                                        const Epoch& epoch);

}  // namespace cistern::daemon
