#pragma once

#include "daemon/status/node_status.hpp"

namespace cistern::daemon {

// A TimeHistogram: the counts of its buckets, and their sum.
struct ReadTimes {
  std::vector<uint64_t> buckets;
  double seconds = 0;
};
CISTERN_JSON(ReadTimes, buckets, seconds)

CISTERN_JSON(BySource<ReadTimes>, local, peer, backing)

// The bytes read so far, at several moments.
struct ReadCounts {
  std::vector<double> at;
  BySource<std::vector<uint64_t>> bytes;
};
CISTERN_JSON(BySource<std::vector<uint64_t>>, local, peer, backing)
CISTERN_JSON(ReadCounts, at, bytes)

// All that a report needs of one node. Only the same version reads it.
struct NodeRecord {
  NodeStatus status;
  std::string version;
  uint64_t job = 0;
  uint32_t nodes = 0;
  ReadCounts timeline;
  BySource<ReadTimes> read_times;
  CheckpointsStatus checkpoints;
};
CISTERN_JSON(NodeRecord, status, version, job, nodes, timeline, read_times, checkpoints)

}  // namespace cistern::daemon
