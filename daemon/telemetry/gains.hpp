#pragma once

#include "daemon/node/node.hpp"
#include "daemon/telemetry/status.pb.h"

namespace cistern::daemon {

// Adds up what the job has gained, for the last two lines of `cistern run`.
class Gains {
 public:
  explicit Gains(Node& node);

  // Once the node has drained. Returns the lines on rank 0, each after `prefix`.
  Task<std::string> conclude(std::string prefix);

 private:
  [[nodiscard]] Tally own() const;
  Async<Tally> on_report(const ReportTally& request);
  Async<> on_tally(const Tally& tally);

  Node& node_;
  std::map<Rank, Tally> tallies_;
};

}  // namespace cistern::daemon
