#pragma once

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

// Seconds, from `90`, `15m`, `1.5h`, `1h30m`, `30 minutes`, or Slurm's `MM:SS`, `HH:MM:SS` and `D-HH:MM:SS`.
Result<double> parse_duration(std::string_view text);
std::string format_duration(double seconds);
// The same, with three digits below 100 s.
std::string format_span(double seconds);

// Since 1970.
double seconds_now();
// In local time, and how long ago.
std::string format_moment(double seconds);

}  // namespace cistern::daemon
