#pragma once

#include "daemon/control/channel.hpp"

// A summary's charts, as SVG. Their colours are classes of the page's style sheet.
namespace cistern {

// For people, in the order of `kSources`.
constexpr std::array<const char*, 3> kSourceNames{"own cache", "other nodes", "backing store"};

std::string chart_of_reads(const Json& summary);
std::string chart_of_latency(const Json& summary);
std::string chart_of_checkpoints(const Json& summary);

}  // namespace cistern
