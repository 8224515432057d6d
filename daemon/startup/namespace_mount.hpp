#pragma once

#include "daemon/layer.hpp"
#include "daemon/supervisor/supervisor_link.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern::daemon {

// A mount in a mount namespace of its own, which the tasks enter. Without privilege that takes a user
// namespace too. The daemon stays outside both, and so sees the backing directory and its owners as they are.
class NamespaceMount final : public MountSite {
 public:
  // Unless there is one to inherit. It forks, so it comes before UCX starts.
  static Result<std::unique_ptr<NamespaceMount>> create(const std::filesystem::path& mount_point,
                                                        const DeviceOptions& options,
                                                        SupervisorLink& supervisor);
  explicit NamespaceMount(SupervisorLink& supervisor)
      : supervisor_(supervisor),
        device_(supervisor.inherit(Held::kDevice)),
        clone_(supervisor.inherit(Held::kDeviceClone)),
        mount_namespace_(supervisor.inherit(Held::kMountNamespace)),
        user_namespace_(supervisor.inherit(Held::kUserNamespace)) {}

  Result<UniqueFd> attach() override { return std::move(device_); }
  UniqueFd clone(int /*device*/) override { return std::move(clone_); }
  // The mount goes with the last process that is inside.
  Result<> detach(bool lazily) override;

  [[nodiscard]] bool has_user_namespace() const { return static_cast<bool>(user_namespace_); }
  // The files to give to `setns`, in order.
  [[nodiscard]] std::vector<std::string> namespace_paths() const;

 private:
  const SupervisorLink& supervisor_;
  UniqueFd device_;
  UniqueFd clone_;
  UniqueFd mount_namespace_;
  UniqueFd user_namespace_;
};

}  // namespace cistern::daemon
