#pragma once

#include "daemon/lifecycle/participation.hpp"
#include "daemon/telemetry/reporting.hpp"
#include "fs/fuse/mount.hpp"

namespace cistern {

// A mount from meeting the other nodes to leaving them. However it ends, the node drains before it goes.
class Lifetime {
 public:
  static MountRules mount_rules(const MountOptions& options, const Traits& store);

  Lifetime(Node& node, Participation& participation, Reporting& reporting, Mount& mount,
           const MountOptions& options, const Premises& premises);

  // Meets the other nodes and mounts. On failure nothing is left behind.
  Async<> start();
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
  Participation& participation_;
  Reporting& reporting_;
  Mount& mount_;
  const MountOptions& options_;
  const Premises& premises_;
  Signal changed_;
  bool mounted_ = false;
  bool stopping_ = false;
};

}  // namespace cistern
