#pragma once

#include <filesystem>

#include "daemon/ipc/json.hpp"
#include "tools/cistern/layer.hpp"

namespace cistern::cli {

// Each is a list, with the keys of docs/commands.md.
Json list_own_mounts();
Json list_jobs_on(const std::filesystem::path& backing);

std::string describe_job_list(const Json& jobs);

}  // namespace cistern::cli
