#pragma once

#include <filesystem>

#include "daemon/layer.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern::daemon {

// Detaches what a dead daemon has left mounted there. The caller must have the mount point's claim.
void clear_dead_mount(const std::filesystem::path& mount_point);

// Checks that a mount at `mount_point` would hide nothing. EADDRINUSE for another mount, unless it
// `may_cover` one. Makes nothing.
Result<> check_mount_point(const std::filesystem::path& mount_point, const std::filesystem::path& backing,
                           bool may_cover);

Result<> make_mount_point(const std::filesystem::path& mount_point);

// A mount that all of the node sees.
class HostMount final : public MountSite {
 public:
  HostMount(UniqueFd device, UniqueFd spare_device, bool is_mounted, std::filesystem::path mount_point,
            DeviceOptions options)
      : device_(std::move(device)),
        spare_device_(std::move(spare_device)),
        is_mounted_(is_mounted),
        mount_point_(std::move(mount_point)),
        options_(std::move(options)) {}

  Result<UniqueFd> attach() override;
  UniqueFd clone(int device) override { return clone_device(device, std::move(spare_device_)); }
  Result<> detach(bool lazily) override { return unmount_device(mount_point_, lazily); }

 private:
  UniqueFd device_;
  UniqueFd spare_device_;
  bool is_mounted_;
  std::filesystem::path mount_point_;
  DeviceOptions options_;
};

}  // namespace cistern::daemon
