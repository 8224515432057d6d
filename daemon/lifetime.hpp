#pragma once

#include "daemon/control/channel.hpp"
#include "daemon/node.hpp"

namespace cistern {

// A node from meeting the others to leaving them. However its mount ends, it drains before it goes.
class Lifetime {
 public:
  // Hears how a drain is getting on, and ends the wait by returning false.
  using Progress = std::function<bool(const DrainState&)>;

  Lifetime(Node& node, const MountOptions& options, const Premises& premises);

  // Meets the other nodes and mounts. On failure nothing is left behind.
  Async<> start();
  // Serves until the mount ends, then drains and leaves.
  Task<Outcome> run();

  // For a signal: unmounts, by force if the mount stays busy.
  void stop();
  // Waits for what the whole job has finished writing, or only this node.
  Task<Outcome> drain(bool whole_job, Progress progress);
  // Fails if the mount is busy.
  Task<Outcome> unmount();

 private:
  Async<> mount();
  Task<> unmount_eventually();

  Node& node_;
  const MountOptions& options_;
  const Premises& premises_;
  Signal changed_;
  bool mounted_ = false;
  bool stopping_ = false;
};

}  // namespace cistern
