#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/report/job_summary.hpp"

// A summary's charts, as SVG. Their colours are classes of the page's style sheet.
namespace cistern::daemon {

// For people, in the order of `kSources`.
constexpr std::array<const char*, 3> kSourceNames{"own cache", "other nodes", "backing store"};

std::string chart_of_reads(const JobSummary& summary);
std::string chart_of_latency(const JobSummary& summary);
std::string chart_of_checkpoints(const JobSummary& summary);

}  // namespace cistern::daemon
