#pragma once

#include <map>

#include "daemon/ipc/json.hpp"

namespace cistern::daemon {

// What a job that has something to upload tells the others. docs/formats.md explains each key.
struct DrainRequest {
  static constexpr uint32_t kFormat = 1;

  uint32_t format = kFormat;
  std::string job;
  std::optional<double> period_seconds;
  // By the store's clock.
  double requested_at = 0;
  double deadline = 0;
  uint64_t bytes_left = 0;
  bool is_draining = false;
  // See SpareCapacity.
  bool is_on_trial = false;
  double bytes_per_second = 0;
  // Those that it would use by itself, and its speed with each number that it has had.
  uint64_t streams = 1;
  std::map<uint64_t, double> curve;
  // The speed of all jobs together at which a further one has added nothing; 0 if that is unknown.
  double store_bytes_per_second = 0;

  // Of its file.
  std::string name;
};
CISTERN_JSON(DrainRequest, format, job, period_seconds, requested_at, deadline, bytes_left, is_draining,
             is_on_trial, bytes_per_second, streams, curve, store_bytes_per_second)

}  // namespace cistern::daemon
