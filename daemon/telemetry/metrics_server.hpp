#pragma once

#include "daemon/telemetry/stats_sampler.hpp"

namespace cistern::daemon {

// Answers `GET /metrics`, a few clients at a time and each for a few seconds.
class MetricsServer {
 public:
  struct Socket {
    UniqueFd listener;
    Address address;
  };

  // Where --metrics says; nowhere without it.
  static Result<Socket> listen(const MountOptions& options);

  MetricsServer(Loop& loop, StatusReporter& status, const StatsSampler& sampler, UniqueFd listener)
      : loop_(loop), status_(status), sampler_(sampler), listener_(std::move(listener)) {}

  Task<> run();

 private:
  Task<> converse(UniqueFd client);

  Loop& loop_;
  StatusReporter& status_;
  const StatsSampler& sampler_;
  UniqueFd listener_;
  size_t clients_ = 0;
};

}  // namespace cistern::daemon
