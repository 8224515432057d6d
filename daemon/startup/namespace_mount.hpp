#pragma once

#include "daemon/layer.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern::daemon {

// A mount in a mount namespace of its own, which the tasks enter. Without privilege that takes a user
// namespace too. The daemon stays outside both, and so sees the backing directory and its owners as they are.
class NamespaceMount final : public MountSite {
 public:
  // It forks, so it comes before UCX starts.
  static Result<std::unique_ptr<NamespaceMount>> create(const std::filesystem::path& mount_point,
                                                        const DeviceOptions& options);

  Result<UniqueFd> attach() override { return std::move(device_); }
  // The mount goes with the last process that is inside.
  Result<> detach(bool lazily) override;

  [[nodiscard]] bool has_user_namespace() const { return static_cast<bool>(user_namespace_); }
  // The files to give to `setns`, in order.
  [[nodiscard]] std::vector<std::string> namespace_paths() const;

 private:
  UniqueFd device_;
  UniqueFd mount_namespace_;
  UniqueFd user_namespace_;
};

}  // namespace cistern::daemon
