#pragma once

#include "daemon/lifecycle/earlier_attempts.hpp"
#include "daemon/lifecycle/job_session.hpp"
#include "daemon/supervisor/supervisor_link.hpp"
#include "daemon/telemetry/gains.hpp"
#include "daemon/telemetry/report_collector.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern::daemon {

// A mount from meeting the other nodes to leaving them. However it ends, the node drains before it goes.
class MountLifecycle {
 public:
  static MountRules mount_rules(const MountOptions& options, const Traits& store);

  MountLifecycle(Node& node, JobSession& session, ReportCollector& reports, Mount& mount,
                 const MountOptions& options, const NodeEnvironment& environment,
                 const SupervisorLink& supervisor);

  // Meets the other nodes and mounts. On failure nothing is left behind.
  Async<> start();
  // What the user should know of it.
  [[nodiscard]] const std::vector<std::string>& remarks() const { return remarks_; }
  // Serves until the mount ends, then drains and leaves.
  Task<Outcome> run();

  [[nodiscard]] bool is_serving() const { return mounted_ && !stopping_; }

  // Unmounts, by force if the mount stays busy.
  void stop();

  // Fails if the mount is busy.
  Task<Outcome> unmount();

 private:
  Async<> mount();
  Task<> unmount_eventually();

  Node& node_;
  JobSession& session_;
  ReportCollector& reports_;
  Mount& mount_;
  const MountOptions& options_;
  const NodeEnvironment& environment_;
  const SupervisorLink& supervisor_;
  EarlierAttempts earlier_attempts_;
  Gains gains_;
  std::vector<std::string> remarks_;
  AsyncCondVar changed_;
  bool mounted_ = false;
  bool stopping_ = false;
};

}  // namespace cistern::daemon
