#pragma once

#include "daemon/doctor/doctor_findings.hpp"
#include "daemon/options/options.hpp"

// The checks of `cistern doctor`. They try things out, and block.
namespace cistern::daemon {

// The cache's disk, mounting and the limits. It forks, so it comes before UCX starts.
void check_node(const MountOptions& options, FindingList& findings);

// Makes the calls on the backing directory that the drain depends on.
void check_store(const std::filesystem::path& backing, FindingList& findings);

// Starts UCX as a daemon would, and connects to itself.
void check_own_network(MountOptions options, FindingList& findings);

// Meets the job's other nodes, measures the network between them, and gathers all findings on rank 0. Returns
// the diagnosis of the whole job if rank 0 has taken this node's findings, which it then need not print.
std::optional<Diagnosis> check_job(MountOptions options, FindingList& findings);

}  // namespace cistern::daemon
