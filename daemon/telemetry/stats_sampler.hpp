#pragma once

#include "daemon/report/node_record.hpp"
#include "daemon/report/timeline.hpp"
#include "daemon/telemetry/status.pb.h"
#include "daemon/telemetry/status_reporter.hpp"

namespace cistern::daemon {

// Keeps this node's *record*: all that a report needs of it, in bounded memory.
class StatsSampler {
 public:
  StatsSampler(Node& node, StatusReporter& status);

  Task<> run();

  Task<NodeRecord> own();
  // Of the members that answer.
  Task<std::map<Rank, std::string>> of_members();
  [[nodiscard]] BySource<ReadTimes> read_times() const;

 private:
  [[nodiscard]] Timeline::Sample sample() const;
  Async<Bytes> on_ask(const ReportRecord& request);

  Node& node_;
  StatusReporter& status_;
  Timeline timeline_;
};

}  // namespace cistern::daemon
