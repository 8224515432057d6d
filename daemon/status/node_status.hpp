#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/ipc/json.hpp"

namespace cistern::daemon {

// What `cistern status --json` prints. docs/commands.md explains each key, and none may go or change its
// meaning.

// Where reads come from, by their keys.
constexpr std::array<const char*, 3> kSources{"local", "peer", "backing"};

template <class T>
struct BySource {
  T local{};
  T peer{};
  T backing{};

  // In the order of kSources.
  T& at(size_t source) { return source == 0 ? local : source == 1 ? peer : backing; }
  [[nodiscard]] const T& at(size_t source) const {
    return source == 0 ? local : source == 1 ? peer : backing;
  }
};
CISTERN_JSON(BySource<uint64_t>, local, peer, backing)

// The share of the bytes asked of the daemon that the store did not have to send. Empty if none were.
inline std::optional<double> hit_rate_of(uint64_t asked, uint64_t from_store) {
  if (asked == 0) return std::nullopt;
  return 1 - static_cast<double>(std::min(asked, from_store)) / static_cast<double>(asked);
}

struct SentAndReceived {
  uint64_t sent = 0;
  uint64_t received = 0;
};
CISTERN_JSON(SentAndReceived, sent, received)

struct AlertStatus {
  std::string kind;
  uint64_t count = 0;
  std::string text;
};
CISTERN_JSON(AlertStatus, kind, count, text)

struct LatencyStatus {
  double median_seconds = 0;
  double spread_seconds = 0;
  uint64_t reads = 0;
};
CISTERN_JSON(LatencyStatus, median_seconds, spread_seconds, reads)

struct PeerLatency : LatencyStatus {
  bool avoided = false;
};
CISTERN_JSON(PeerLatency, median_seconds, spread_seconds, reads, avoided)

struct BackingSource {
  std::optional<LatencyStatus> small;
  std::optional<LatencyStatus> bulk;
};
CISTERN_JSON(BackingSource, small, bulk)

struct PeerSource {
  uint32_t rank = 0;
  std::optional<PeerLatency> small;
  std::optional<PeerLatency> bulk;
};
CISTERN_JSON(PeerSource, rank, small, bulk)

struct SourcesStatus {
  std::string mode;
  BackingSource backing;
  std::vector<PeerSource> peers;
  uint64_t diverted_bytes = 0;
  uint64_t hedged_bytes = 0;
  uint64_t peer_requests = 0;
  uint64_t served_bytes = 0;
};
CISTERN_JSON(SourcesStatus, mode, backing, peers, diverted_bytes, hedged_bytes, peer_requests, served_bytes)

struct TierStatus {
  std::string path;
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  uint32_t level = 0;
  std::optional<double> read_seconds;
  std::set<unsigned> cpus;
  bool takes_writes = false;
  bool lasts = false;
};
CISTERN_JSON(TierStatus, path, capacity_bytes, used_bytes, level, read_seconds, cpus, takes_writes, lasts)

struct CacheStatus {
  std::string path;
  uint64_t capacity_bytes = 0;
  uint64_t home_bytes = 0;
  uint64_t copy_bytes = 0;
  uint64_t partner_bytes = 0;
  uint64_t written_bytes = 0;
  std::vector<TierStatus> tiers;
};
CISTERN_JSON(CacheStatus, path, capacity_bytes, home_bytes, copy_bytes, partner_bytes, written_bytes, tiers)

struct PlanStatus {
  uint64_t files = 0;
  bool weighted = false;
  uint64_t reached = 0;
  uint64_t read = 0;
  uint64_t missing = 0;
  std::optional<std::string> first_missing;
};
CISTERN_JSON(PlanStatus, files, weighted, reached, read, missing, first_missing)

// The whole job's drain, as progress lines and the job's note have it too.
struct JobDrain {
  uint64_t pending_bytes = 0;
  uint64_t pending_records = 0;
  uint64_t bytes_to_upload = 0;
  std::optional<uint64_t> bytes_per_second;
  std::optional<double> seconds_left;
  std::optional<std::string> activity;
  std::optional<double> complete_until;
  double seconds_at_risk = 0;
  std::optional<double> next_at;
  uint64_t paths = 0;
  std::vector<std::string> first_paths;
  std::optional<std::string> error;
};
CISTERN_JSON(JobDrain, pending_bytes, pending_records, bytes_to_upload, bytes_per_second, seconds_left,
             activity, complete_until, paths, first_paths, error, seconds_at_risk, next_at)

// Here `pending_bytes` is the node's own.
struct NodeDrain : JobDrain {
  uint64_t job_pending_bytes = 0;
  uint32_t copies = 1;
  uint64_t unprotected_bytes = 0;
  uint64_t job_unprotected_bytes = 0;
  std::vector<std::string> lost;
  bool paced = false;
  std::optional<std::string> unpaced_because;
  std::optional<double> allowed_bytes_per_second;
  std::optional<double> limit_bytes_per_second;
  double overlap_target = 0;
  std::optional<uint64_t> streams;
  bool awaits_turn = false;
};
CISTERN_JSON(NodeDrain, pending_bytes, pending_records, bytes_to_upload, bytes_per_second, seconds_left,
             activity, complete_until, paths, first_paths, error, job_pending_bytes, copies,
             unprotected_bytes, job_unprotected_bytes, lost, paced, unpaced_because, allowed_bytes_per_second,
             limit_bytes_per_second, overlap_target, streams, seconds_at_risk, next_at, awaits_turn)

struct CheckpointStatus {
  uint64_t number = 0;
  std::string name;
  uint64_t files = 0;
  uint64_t bytes = 0;
  double began_at = 0;
  double stall_seconds = 0;
  bool uploaded = false;
  std::optional<double> drain_seconds;
  std::optional<double> overlap;
  bool late = false;
  std::optional<double> published_at;
};
CISTERN_JSON(CheckpointStatus, number, name, files, bytes, began_at, stall_seconds, uploaded, drain_seconds,
             overlap, late, published_at)

struct CheckpointsStatus {
  std::optional<double> period_seconds;
  std::optional<double> confidence;
  std::optional<double> next_at;
  std::optional<double> last_period_seconds;
  bool behind = false;
  uint64_t count = 0;
  std::vector<CheckpointStatus> latest;
};
CISTERN_JSON(CheckpointsStatus, period_seconds, confidence, next_at, last_period_seconds, behind, count,
             latest)

struct OverflowStatus {
  uint64_t peer_bytes = 0;
  uint64_t backing_bytes = 0;
  std::optional<double> peer_bytes_per_second;
  std::optional<double> backing_bytes_per_second;
};
CISTERN_JSON(OverflowStatus, peer_bytes, backing_bytes, peer_bytes_per_second, backing_bytes_per_second)

struct BypassStatus {
  uint64_t read_bytes = 0;
  uint64_t mapped_bytes = 0;
};
CISTERN_JSON(BypassStatus, read_bytes, mapped_bytes)

struct NodeStatus {
  int pid = 0;
  uint64_t restarts = 0;
  std::string version;
  std::string mount_point;
  std::string backing;
  std::string job;
  std::string job_dir;
  std::string host;
  std::optional<std::string> failure_domain;
  bool ending = false;
  uint32_t rank = 0;
  uint32_t members = 0;
  uint32_t sequencer = 0;
  std::optional<uint64_t> follower;
  uint64_t epoch = 0;
  bool in_touch = true;
  std::set<uint32_t> lost_ranks;
  std::string address;
  std::string transport;
  std::map<std::string, SentAndReceived> transport_bytes;
  uint64_t rdma_copied_bytes = 0;
  uint64_t workers = 0;
  uint64_t worker_bytes = 0;
  std::vector<AlertStatus> alerts;
  SentAndReceived control_messages;
  bool read_only = false;
  bool passthrough = false;
  std::string passthrough_reason;
  BySource<uint64_t> read_bytes;
  std::string read_bytes_note;
  uint64_t asked_bytes = 0;
  uint64_t neighbour_bytes = 0;
  std::optional<double> hit_rate;
  BypassStatus bypass;
  SourcesStatus sources;
  CacheStatus cache;
  std::optional<PlanStatus> plan;
  NodeDrain drain;
  CheckpointsStatus checkpoints;
  OverflowStatus overflow;
  std::optional<std::string> metrics;
  std::string log;
};
CISTERN_JSON(NodeStatus, pid, version, mount_point, backing, job, job_dir, host, ending, rank, members,
             sequencer, follower, epoch, in_touch, lost_ranks, address, transport, transport_bytes,
             rdma_copied_bytes, workers, worker_bytes, alerts, control_messages, read_only, passthrough,
             passthrough_reason, read_bytes, read_bytes_note, bypass, sources, cache, plan, drain,
             checkpoints, overflow, metrics, log, restarts, failure_domain, asked_bytes, neighbour_bytes,
             hit_rate)

}  // namespace cistern::daemon
