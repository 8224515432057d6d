#pragma once

#include <filesystem>
#include <vector>

#include "daemon/layer.hpp"

// Where a login node finds the user's jobs: a link in the home directory to each job directory. These block.
namespace cistern::daemon {

void add_to_job_index(const std::filesystem::path& job_directory);
// Unless the job still has its directory.
void remove_from_job_index(const std::filesystem::path& job_directory);
// It removes the links that lead nowhere.
std::vector<std::filesystem::path> indexed_jobs();

// Where the jobs on that backing directory meet: in it, or else in the home directory.
std::vector<std::filesystem::path> meeting_places(const std::filesystem::path& backing);

}  // namespace cistern::daemon
