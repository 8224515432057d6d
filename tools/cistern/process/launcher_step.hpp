#pragma once

#include "daemon/host/control_endpoint.hpp"
#include "tools/cistern/client/daemon_process.hpp"

namespace cistern::cli {

// The daemons of `cistern start`: one launch, which outlasts the command. It prints to a file that it keeps
// locked, and whose first line says how it was launched.
class LauncherStep {
 public:
  static Result<LauncherStep> of(const std::string& mount_point);

  // What starts a command once on each node of the job. Empty for a job of one node without Slurm.
  static Result<std::string> choose_launcher(const std::string& given);

  // Runs `cistern` with those arguments on each node, and returns when all are mounted.
  Outcome start(const std::string& launcher, const Words& arguments);
  // Empty if there is no such step, or it has been stopped.
  [[nodiscard]] std::optional<std::string> launcher() const;
  // Drains and unmounts on each node.
  [[nodiscard]] Outcome stop(const std::string& launcher) const;

 private:
  LauncherStep(std::filesystem::path mount_point, std::string output)
      : mount_point_(std::move(mount_point)), output_(std::move(output)) {}
  Outcome await_mounts(pid_t launch, const std::string& launcher) const;

  std::filesystem::path mount_point_;
  std::string output_;
};

}  // namespace cistern::cli
