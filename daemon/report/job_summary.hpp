#pragma once

#include "daemon/status/node_status.hpp"

namespace cistern::daemon {

// What `cistern report --json` prints. docs/observing.md explains each key, and none may go or change its
// meaning.

struct LatencySummary {
  uint64_t reads = 0;
  double mean_seconds = 0;
  double p01_seconds = 0;
  double p25_seconds = 0;
  double median_seconds = 0;
  double p75_seconds = 0;
  double p99_seconds = 0;
};
CISTERN_JSON(LatencySummary, reads, mean_seconds, p01_seconds, p25_seconds, median_seconds, p75_seconds,
             p99_seconds)

CISTERN_JSON(BySource<std::optional<LatencySummary>>, local, peer, backing)

// The bytes read in each step of time.
struct ReadsOverTime : BySource<std::vector<uint64_t>> {
  double step_seconds = 0;
};
CISTERN_JSON(ReadsOverTime, step_seconds, local, peer, backing)

struct DrainSummary {
  uint32_t copies = 0;
  double overlap_target = 0;
  std::optional<double> limit_bytes_per_second;
  uint64_t job_pending_bytes = 0;
  std::optional<std::string> error;
  double seconds_at_risk = 0;
};
CISTERN_JSON(DrainSummary, copies, overlap_target, limit_bytes_per_second, job_pending_bytes, error,
             seconds_at_risk)

struct NodeSummary {
  uint32_t rank = 0;
  std::string host;
  std::string transport;
  bool passthrough = false;
  BySource<uint64_t> read_bytes;
  CacheStatus cache;
  OverflowStatus overflow;
};
CISTERN_JSON(NodeSummary, rank, host, transport, passthrough, read_bytes, cache, overflow)

struct Advice {
  std::string finding;
  std::string remedy;
};
CISTERN_JSON(Advice, finding, remedy)

struct JobSummary {
  std::string job;
  std::string backing;
  double began_at = 0;
  double as_of = 0;
  std::set<uint32_t> missing_ranks;
  BySource<uint64_t> read_bytes;
  BySource<std::optional<LatencySummary>> latency;
  ReadsOverTime reads;
  CheckpointsStatus checkpoints;
  DrainSummary drain;
  std::vector<NodeSummary> nodes;
  std::vector<Advice> advice;
  uint64_t asked_bytes = 0;
  std::optional<double> hit_rate;
};
CISTERN_JSON(JobSummary, job, backing, began_at, as_of, missing_ranks, read_bytes, latency, reads,
             checkpoints, drain, nodes, advice, asked_bytes, hit_rate)

}  // namespace cistern::daemon
