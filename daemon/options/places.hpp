#pragma once

#include "daemon/host/control_endpoint.hpp"
#include "daemon/options/options.hpp"

namespace cistern::daemon {

// The options that were given and that say where something is to be left, each with a key of its value.
inline Json places_of(const MountOptions& options) {
  Json places = Json::object();
  if (!options.report.empty()) places["--report"] = key_of(options.report);
  if (const auto& cache = options.caches.front().folder; !cache.empty()) places["--cache"] = key_of(cache);
  return places;
}

}  // namespace cistern::daemon
