#pragma once

#include "daemon/telemetry/recorder.hpp"

namespace cistern {

// Answers `GET /metrics`, a few clients at a time and each for a few seconds.
class MetricsServer {
 public:
  struct Socket {
    Descriptor listener;
    Address address;
  };

  // Where --metrics says; nowhere without it.
  static Result<Socket> listen(const MountOptions& options);

  MetricsServer(Loop& loop, StatusReporter& status, const Recorder& recorder, Descriptor listener)
      : loop_(loop), status_(status), recorder_(recorder), listener_(std::move(listener)) {}

  Task<> run();

 private:
  Task<> converse(Descriptor client);

  Loop& loop_;
  StatusReporter& status_;
  const Recorder& recorder_;
  Descriptor listener_;
  size_t clients_ = 0;
};

}  // namespace cistern
