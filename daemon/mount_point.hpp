#pragma once

#include <filesystem>

#include "transport/runtime/error.hpp"

namespace cistern {

// Detaches what a dead daemon has left mounted there. The caller must have the mount point's claim.
void clear_dead_mount(const std::filesystem::path& mount_point);

// Checks that FUSE can be used, and that a mount at `mount_point` would hide nothing. Makes nothing.
Result<> check_mount_point(const std::filesystem::path& mount_point, const std::filesystem::path& backing);

}  // namespace cistern
