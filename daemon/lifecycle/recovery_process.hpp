#pragma once

#include <filesystem>
#include <string>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// Recovers a cache as `cistern recover --unattended` does, and removes it if nothing in it is needed any
// more. Blocks. Returns what that has printed.
std::string run_recovery_of(const std::filesystem::path& folder, const std::string& listen);

}  // namespace cistern::daemon
