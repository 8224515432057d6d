#pragma once

#include <filesystem>

#include "fs/layer.hpp"
#include "transport/base/unique_fd.hpp"

// Mounting and unmounting: by the system call, or else by the setuid helper. libfuse 3 would never try that
// of version 2, which is all that some sites have. These block.
namespace cistern::fs {

struct DeviceOptions {
  std::string source;
  unsigned largest_read = 0;
  bool read_only = false;
  bool allow_other = false;
};

Result<UniqueFd> open_device();
// Makes `unused`, from `open_device`, a second way to the mount of `device`. The requests that were read from
// `device` then fail when it is closed, even if the clone is still open. Older kernels want both opened in
// one user namespace. If it can't be done, it returns a duplicate.
UniqueFd clone_device(int device, UniqueFd unused);
// Returns the descriptor on which the kernel's requests come: `device`, unless the helper has to make the
// mount.
Result<UniqueFd> mount_device(UniqueFd device, const std::filesystem::path& mount_point,
                              const DeviceOptions& options);
// EBUSY while anything in it is open, unless `detach`.
Result<> unmount_device(const std::filesystem::path& mount_point, bool detach);

}  // namespace cistern::fs
