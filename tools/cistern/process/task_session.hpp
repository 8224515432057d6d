#pragma once

#include "daemon/host/control_endpoint.hpp"
#include "tools/cistern/client/daemon_process.hpp"
#include "tools/cistern/process/mount_watch.hpp"

namespace cistern::cli {

// One task's share in its node's mount, which the first task starts and which ends with the last.
class TaskSession {
 public:
  // `own` are the arguments from which `options` come.
  static std::expected<TaskSession, Outcome> begin(const MountOptions& options, const Words& own);

  // In the process that is to become the command.
  [[nodiscard]] Result<> enter() const;
  // The job may be killed soon. Returns once the daemon knows, or after a while.
  void warn();
  // Prints the daemon's alerts until `descriptor` can be read; or, and then it returns false, until the mount
  // is lost.
  bool listen_until(int descriptor, MountWatch& mount);
  // Whether the mount has gone from under a daemon that still serves it.
  [[nodiscard]] bool has_lost(MountWatch& mount) const {
    return daemon_ && !daemon_->has_ended() && mount.is_lost();
  }
  [[nodiscard]] const std::filesystem::path& mount_point() const { return mount_point_; }
  // Waits for the whole job's drain, and, if it is the last, for the daemon's end.
  Outcome end(bool succeeded);

 private:
  TaskSession(ControlEndpoint endpoint, std::filesystem::path mount_point, std::string view)
      : endpoint_(std::move(endpoint)), mount_point_(std::move(mount_point)), view_(std::move(view)) {}
  static std::expected<TaskSession, Outcome> begin_in(const std::string& view, const MountOptions& options,
                                                      Words arguments);
  // Empty if there is no daemon, or none any more.
  std::optional<Outcome> join(const MountOptions& options);

  void introduce();
  // Prints it if it is an alert. Empty at the end, unless the daemon has a successor.
  std::optional<Json> receive();

  ControlEndpoint endpoint_;
  std::filesystem::path mount_point_;
  std::string view_;
  std::optional<Channel> daemon_;
  // What each daemon must be told.
  Json request_;
  bool has_warned_ = false;
  std::vector<UniqueFd> namespace_paths_;
};

}  // namespace cistern::cli
