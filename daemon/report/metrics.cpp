#include "daemon/report/metrics.hpp"

#include "daemon/report/timeline.hpp"
#include "transport/base/time_histogram.hpp"

namespace cistern::daemon {
namespace {

using Labels = std::vector<std::pair<const char*, std::string>>;

class Exposition {
 public:
  void begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = fmt::format("cistern_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  }

  void add(const Labels& labels, const Json& value, std::string_view suffix = {}) {
    std::string list;
    for (const auto& [label, words] : labels) {
      list += fmt::format("{}{}=\"", list.empty() ? "{" : ",", label);
      for (const char letter : words)
        list += letter == '\n'                    ? "\\n"
                : letter == '"' || letter == '\\' ? std::string{'\\', letter}
                                                  : std::string{letter};
      list += '"';
    }
    text_ += fmt::format("{}{}{}{} {}\n", name_, suffix, list, list.empty() ? "" : "}",
                         value.is_boolean() ? (value == true ? "1" : "0") : value.dump());
  }

  // Left out while it is empty.
  template <class T>
  void gauge(std::string_view name, std::string_view help, const std::optional<T>& value) {
    if (value) gauge(name, help, *value);
  }

  void gauge(std::string_view name, std::string_view help, const Json& value, const Labels& labels = {}) {
    begin(name, "gauge", help);
    add(labels, value);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void expose_read_times(Exposition& metrics, const BySource<ReadTimes>& read_times) {
  constexpr size_t kBucketsInOne = 4;
  metrics.begin("read_duration_seconds", "histogram", "The time of one request for up to 2 MiB.");
  for (size_t index = 0; index < kSources.size(); ++index) {
    const char* const source = kSources.at(index);
    const ReadTimes& times = read_times.at(index);
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < TimeHistogram::kBuckets; ++bucket) {
      count += times.buckets.at(bucket);
      if (bucket % kBucketsInOne == 0)
        metrics.add({{"source", source}, {"le", fmt::format("{:.9g}", TimeHistogram::upper_bound(bucket))}},
                    count, "_bucket");
    }
    metrics.add({{"source", source}, {"le", "+Inf"}}, count, "_bucket");
    metrics.add({{"source", source}}, times.seconds, "_sum");
    metrics.add({{"source", source}}, count, "_count");
  }
}

void expose_job(Exposition& metrics, const NodeStatus& status) {
  const NodeDrain& drain = status.drain;
  const CheckpointsStatus& checkpoints = status.checkpoints;
  metrics.gauge("job_members", "The nodes that take part now.", status.members);
  metrics.gauge("job_lost_members", "The nodes that went without leaving.", status.lost_ranks.size());
  metrics.gauge("job_undrained_bytes", "What the backing store lacks of all closed files.",
                drain.job_pending_bytes);
  metrics.gauge("drain_complete_timestamp_seconds", "The backing store has all that was finished until then.",
                drain.complete_until);
  metrics.gauge("job_work_at_risk_seconds", "The work that a loss of all nodes would cost.",
                drain.seconds_at_risk);
  metrics.gauge("drain_held_up", "Whether an error holds the drain up.", drain.error.has_value());
  metrics.gauge("drain_behind", "Whether a checkpoint began before the last had drained.",
                checkpoints.behind);
  metrics.gauge("drain_streams", "How many writes to the backing store may be under way.", drain.streams);
  metrics.begin("checkpoints_total", "counter", "The bursts of writes that this sequencer has seen.");
  metrics.add({}, checkpoints.count);
  metrics.gauge("checkpoint_period_seconds", "The period of the bursts.", checkpoints.period_seconds);
  metrics.gauge("checkpoint_period_confidence_ratio", "How sure that is.", checkpoints.confidence);
  metrics.gauge("next_checkpoint_timestamp_seconds", "When the next burst is due.", checkpoints.next_at);
  const auto& items = checkpoints.latest;
  const auto last =
      std::find_if(items.rbegin(), items.rend(), [](const CheckpointStatus& item) { return item.uploaded; });
  if (last == items.rend()) return;
  metrics.gauge("last_checkpoint_info", "The latest that has been uploaded.", 1, {{"name", last->name}});
  metrics.gauge("last_checkpoint_size_bytes", "Its size.", last->bytes);
  metrics.gauge("last_checkpoint_stall_seconds", "From its first write to its last close.",
                last->stall_seconds);
  metrics.gauge("last_checkpoint_drain_seconds", "From then to the end of its upload.", last->drain_seconds);
  metrics.gauge("last_checkpoint_overlap_ratio", "That time over the interval.", last->overlap);
}

}  // namespace

std::string render_metrics(const NodeStatus& status, const BySource<ReadTimes>& read_times) {
  Exposition metrics;
  // Prometheus itself sets `job`.
  metrics.gauge("mount_info", "What this daemon serves.", 1,
                {{"version", status.version},
                 {"job_name", status.job},
                 {"rank", std::to_string(status.rank)},
                 {"mount_point", status.mount_point},
                 {"backing", status.backing}});
  metrics.begin("restarts_total", "counter", "How often this mount's daemon has died and been replaced.");
  metrics.add({}, status.restarts);
  metrics.gauge("in_touch", "Whether this node is in touch with its job.", status.in_touch);
  metrics.begin("read_bytes_total", "counter", "What was read, but for what the kernel answered alone.");
  for (size_t source = 0; source < kSources.size(); ++source)
    metrics.add({{"source", kSources.at(source)}}, status.read_bytes.at(source));
  metrics.begin("asked_bytes_total", "counter",
                "What the kernel has asked of the daemon, wherever that came from.");
  metrics.add({}, status.asked_bytes);
  expose_read_times(metrics, read_times);
  metrics.begin("bypass_bytes_total", "counter", "What programs took straight from the cache's files.");
  metrics.add({{"call", "read"}}, status.bypass.read_bytes);
  metrics.add({{"call", "mmap"}}, status.bypass.mapped_bytes);
  metrics.begin("transport_bytes_total", "counter", "Payload to and from other nodes.");
  for (const auto& [name, bytes] : status.transport_bytes) {
    metrics.add({{"transport", name}, {"direction", "sent"}}, bytes.sent);
    metrics.add({{"transport", name}, {"direction", "received"}}, bytes.received);
  }
  metrics.gauge("alerts", "How many of this node's alerts stand.", status.alerts.size());
  metrics.gauge("cache_capacity_bytes", "The size of this node's caches.", status.cache.capacity_bytes);
  metrics.begin("cache_used_bytes", "gauge", "What they hold.");
  metrics.add({{"use", "home"}}, status.cache.home_bytes);
  metrics.add({{"use", "copy"}}, status.cache.copy_bytes);
  metrics.add({{"use", "written"}}, status.cache.written_bytes);
  metrics.add({{"use", "partner"}}, status.cache.partner_bytes);

  metrics.begin("overflow_bytes_total", "counter", "Writes that the cache had no room for.");
  metrics.add({{"destination", "peer"}}, status.overflow.peer_bytes);
  metrics.add({{"destination", "backing"}}, status.overflow.backing_bytes);

  metrics.gauge("undrained_bytes", "Written here, held here, and not yet drained.",
                status.drain.pending_bytes);
  metrics.gauge("unprotected_bytes", "Written here, and with fewer copies than asked for.",
                status.drain.unprotected_bytes);
  if (status.rank == status.sequencer) expose_job(metrics, status);
  return metrics.text();
}

}  // namespace cistern::daemon
