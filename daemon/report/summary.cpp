#include "daemon/report/summary.hpp"

#include <utility>

#include "daemon/report/advice.hpp"
#include "daemon/report/timeline.hpp"
#include "transport/base/time_histogram.hpp"

namespace cistern::daemon {
namespace {

constexpr size_t kMaxSteps = 120;

// A counter's value at a moment, on the line between the samples around it.
double count_at(const std::vector<double>& moments, const std::vector<uint64_t>& counts, double moment) {
  const size_t after = std::ranges::upper_bound(moments, moment) - moments.begin();
  if (after == 0) return 0;
  if (after == moments.size()) return static_cast<double>(counts.at(after - 1));
  return std::lerp(counts.at(after - 1), counts.at(after),
                   (moment - moments[after - 1]) / (moments[after] - moments[after - 1]));
}

ReadsOverTime reads_over_time(std::span<const NodeRecord> records, double began, double ended) {
  const auto steps = std::clamp<size_t>(static_cast<size_t>(2 * (ended - began)), 1, kMaxSteps);
  const double step = (ended - began) / static_cast<double>(steps);
  ReadsOverTime reads;
  reads.step_seconds = step;
  for (size_t source = 0; source < kSources.size(); ++source) {
    std::vector<uint64_t> bytes(steps);
    for (const NodeRecord& record : records) {
      const std::vector<double>& moments = record.timeline.at;
      const std::vector<uint64_t>& counts = record.timeline.bytes.at(source);
      uint64_t counted = 0;
      for (size_t index = 0; index < steps; ++index) {
        const double end = index + 1 == steps ? ended : began + step * static_cast<double>(index + 1);
        const auto so_far = std::max(counted, static_cast<uint64_t>(count_at(moments, counts, end)));
        bytes[index] += so_far - std::exchange(counted, so_far);
      }
    }
    reads.at(source) = bytes;
  }
  return reads;
}

std::optional<LatencySummary> latency_of(std::span<const NodeRecord> records, size_t source) {
  std::array<double, TimeHistogram::kBuckets> counts{};
  double reads = 0;
  double seconds = 0;
  for (const NodeRecord& record : records) {
    const ReadTimes& times = record.read_times.at(source);
    seconds += times.seconds;
    for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
      const auto count = static_cast<double>(times.buckets.at(bucket));
      counts.at(bucket) += count;
      reads += count;
    }
  }
  if (reads == 0) return {};
  const auto quantile = [&](double share) {
    double left = share * reads;
    size_t bucket = 0;
    for (; left > counts.at(bucket) && bucket + 1 < counts.size(); ++bucket) left -= counts.at(bucket);
    return TimeHistogram::upper_bound(bucket) * std::exp2((left / counts.at(bucket) - 1) / 2);
  };
  return LatencySummary{static_cast<uint64_t>(reads),
                        seconds / reads,
                        quantile(0.01),
                        quantile(0.25),
                        quantile(0.5),
                        quantile(0.75),
                        quantile(0.99)};
}

// Each node that has been the sequencer has those of its time.
CheckpointsStatus checkpoints_of(std::span<const NodeRecord> records) {
  std::vector<CheckpointStatus> items;
  CheckpointsStatus checkpoints = records.front().checkpoints;
  uint64_t count = 0;
  for (const NodeRecord& record : records) {
    const CheckpointsStatus& own = record.checkpoints;
    if (own.count > checkpoints.count) checkpoints = own;
    count += own.count;
    items.insert(items.end(), own.latest.begin(), own.latest.end());
  }
  std::ranges::sort(items, {}, &CheckpointStatus::began_at);
  for (uint64_t number = count - items.size(); CheckpointStatus& item : items) item.number = ++number;
  checkpoints.count = count;
  checkpoints.latest = items;
  return checkpoints;
}

}  // namespace

JobSummary summarise(std::span<const NodeRecord> records) {
  const auto moment = [](const NodeRecord& record) {
    return record.timeline.at.at(record.timeline.at.size() - 1);
  };
  const NodeRecord& newest = *std::ranges::max_element(records, {}, moment);
  const NodeDrain& drain = newest.status.drain;
  JobSummary summary{.job = newest.status.job,
                     .backing = newest.status.backing,
                     .began_at = moment(newest) - 1e-3,
                     .as_of = moment(newest),
                     .checkpoints = checkpoints_of(records),
                     .drain = {drain.copies, drain.overlap_target, drain.limit_bytes_per_second,
                               drain.job_pending_bytes, drain.error, drain.seconds_at_risk}};
  for (uint32_t rank = 0; rank < newest.nodes; ++rank) summary.missing_ranks.insert(rank);
  for (const NodeRecord& record : records) {
    const NodeStatus& own = record.status;
    summary.began_at = std::min(summary.began_at, record.timeline.at.at(0));
    summary.missing_ranks.erase(own.rank);
    summary.asked_bytes += own.asked_bytes;
    summary.nodes.push_back(
        {own.rank, own.host, own.transport, own.passthrough, own.read_bytes, own.cache, own.overflow});
  }
  for (size_t source = 0; source < kSources.size(); ++source) {
    for (const NodeSummary& node : summary.nodes) summary.read_bytes.at(source) += node.read_bytes.at(source);
    summary.latency.at(source) = latency_of(records, source);
  }
  summary.hit_rate = hit_rate_of(summary.asked_bytes, summary.read_bytes.backing);
  summary.reads = reads_over_time(records, summary.began_at, summary.as_of);
  summary.advice = advise(summary);
  return summary;
}

}  // namespace cistern::daemon
