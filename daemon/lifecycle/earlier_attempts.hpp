#pragma once

#include "daemon/lifecycle/requeue.pb.h"
#include "daemon/node/node.hpp"

namespace cistern::daemon {

// Finishes the drain of the allocation's killed steps, and of a requeued job's earlier attempts, once the
// nodes have met and before any mounts. Rank 0 leads. It uses the old caches if a node has one with the
// journal, and else the manifest on the store. Each cache is recovered by a process of its own, as by
// `cistern recover`.
class EarlierAttempts {
 public:
  EarlierAttempts(Node& node, const NodeEnvironment& environment, const MountOptions& options);

  // On rank 0 it returns what the user should know.
  Task<std::vector<std::string>> recover(const bool& cancelled);

 private:
  Task<std::vector<std::string>> lead(const bool& cancelled);
  Task<std::optional<std::string>> recover_from_caches(std::string job);
  Task<std::optional<std::string>> recover_from_manifest(std::string job);
  // That of all hosts together.
  Task<AttemptState> ask_hosts(RecoverAttempt request);
  Task<std::string> recover_caches(std::vector<std::filesystem::path> folders);
  Async<AttemptState> on_recover(const RecoverAttempt& request);
  Async<AttemptState> on_await(const AwaitAttempts& request);

  Node& node_;
  const NodeEnvironment& environment_;
  const MountOptions& options_;
  // Of this host's recoveries, by job.
  std::map<std::string, AttemptState> states_;
  bool is_done_ = false;
  AsyncCondVar changed_;
};

}  // namespace cistern::daemon
