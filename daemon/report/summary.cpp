#include "daemon/report/summary.hpp"

#include "daemon/report/advice.hpp"
#include "daemon/report/timeline.hpp"
#include "transport/runtime/time_histogram.hpp"

namespace cistern {
namespace {

constexpr size_t kMostSteps = 120;

// A counter's value at a moment, on the line between the samples around it.
double count_at(const std::vector<double>& moments, const std::vector<double>& counts, double moment) {
  const size_t after = std::ranges::upper_bound(moments, moment) - moments.begin();
  if (after == 0) return 0;
  if (after == moments.size()) return counts.at(after - 1);
  return std::lerp(counts.at(after - 1), counts.at(after),
                   (moment - moments[after - 1]) / (moments[after] - moments[after - 1]));
}

Json reads_over_time(std::span<const Json> records, double began, double ended) {
  const auto steps = std::clamp<size_t>(static_cast<size_t>(2 * (ended - began)), 1, kMostSteps);
  const double step = (ended - began) / static_cast<double>(steps);
  Json reads{{"step_seconds", step}};
  for (const char* source : kSources) {
    std::vector<uint64_t> bytes(steps);
    for (const Json& record : records) {
      const std::vector<double> moments = record.at("timeline").at("at");
      const std::vector<double> counts = record.at("timeline").at(source);
      uint64_t counted = 0;
      for (size_t index = 0; index < steps; ++index) {
        const double end = index + 1 == steps ? ended : began + step * static_cast<double>(index + 1);
        const auto so_far = std::max(counted, static_cast<uint64_t>(count_at(moments, counts, end)));
        bytes[index] += so_far - std::exchange(counted, so_far);
      }
    }
    reads[source] = bytes;
  }
  return reads;
}

Json latency_of(std::span<const Json> records, const char* source) {
  std::array<double, TimeHistogram::kBuckets> counts{};
  double reads = 0;
  double seconds = 0;
  for (const Json& record : records) {
    const Json& times = record.at("read_times").at(source);
    seconds += times.value("seconds", 0.0);
    for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
      const double count = times.at("buckets").at(bucket);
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
  return {{"reads", static_cast<uint64_t>(reads)}, {"mean_seconds", seconds / reads},
          {"p01_seconds", quantile(0.01)},         {"p25_seconds", quantile(0.25)},
          {"median_seconds", quantile(0.5)},       {"p75_seconds", quantile(0.75)},
          {"p99_seconds", quantile(0.99)}};
}

// Each node that has been the sequencer has those of its time.
Json checkpoints_of(std::span<const Json> records) {
  std::vector<Json> items;
  Json checkpoints = records.front().at("checkpoints");
  uint64_t count = 0;
  for (const Json& record : records) {
    const Json& own = record.at("checkpoints");
    if (own.value("count", uint64_t{0}) > checkpoints.value("count", uint64_t{0})) checkpoints = own;
    count += own.value("count", uint64_t{0});
    items.insert(items.end(), own.at("latest").begin(), own.at("latest").end());
  }
  std::ranges::sort(items, {}, [](const Json& item) { return item.value("began_at", 0.0); });
  for (uint64_t number = count - items.size(); Json& item : items) item["number"] = ++number;
  checkpoints["count"] = count;
  checkpoints["latest"] = items;
  return checkpoints;
}

}  // namespace

Json summarise(std::span<const Json> records) {
  const auto moment = [](const Json& record) { return record.at("timeline").at("at").back().get<double>(); };
  const Json& newest = *std::ranges::max_element(records, {}, moment);
  const Json& status = newest.at("status");
  double began = moment(newest) - 1e-3;
  std::set<uint32_t> missing;
  for (uint32_t rank = 0; rank < newest.value("nodes", 0U); ++rank) missing.insert(rank);
  Json nodes = Json::array();
  for (const Json& record : records) {
    const Json& own = record.at("status");
    began = std::min(began, record.at("timeline").at("at").front().get<double>());
    missing.erase(own.value("rank", 0U));
    Json& node = nodes.emplace_back();
    for (const char* key : {"rank", "host", "transport", "passthrough", "read_bytes", "cache", "overflow"})
      node[key] = own.at(key);
  }
  Json summary{{"job", status.at("job")},
               {"backing", status.at("backing")},
               {"began_at", began},
               {"as_of", moment(newest)},
               {"missing_ranks", missing}};
  for (const char* source : kSources) {
    uint64_t bytes = 0;
    for (const Json& node : nodes) bytes += node.at("read_bytes").value(source, uint64_t{0});
    summary["read_bytes"][source] = bytes;
    summary["latency"][source] = latency_of(records, source);
  }
  summary["reads"] = reads_over_time(records, began, moment(newest));
  summary["checkpoints"] = checkpoints_of(records);
  for (const char* key : {"copies", "overlap_target", "limit_bytes_per_second", "job_pending_bytes", "error"})
    summary["drain"][key] = status.at("drain").at(key);
  summary["nodes"] = std::move(nodes);
  summary["advice"] = advise(summary);
  return summary;
}

}  // namespace cistern
