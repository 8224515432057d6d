#include "daemon/report/metrics.hpp"

#include "daemon/report/timeline.hpp"
#include "transport/runtime/time_histogram.hpp"

namespace cistern {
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

  // Left out while it is null.
  void gauge(std::string_view name, std::string_view help, const Json& value, const Labels& labels = {}) {
    if (value.is_null()) return;
    begin(name, "gauge", help);
    add(labels, value);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void expose_read_times(Exposition& metrics, const Json& read_times) {
  constexpr size_t kBucketsInOne = 4;
  metrics.begin("read_duration_seconds", "histogram", "The time of one request for up to 2 MiB.");
  for (const char* source : kSources) {
    const Json& times = read_times.at(source);
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < TimeHistogram::kBuckets; ++bucket) {
      count += times.at("buckets").at(bucket).get<uint64_t>();
      if (bucket % kBucketsInOne == 0)
        metrics.add({{"source", source}, {"le", fmt::format("{:.9g}", TimeHistogram::upper_bound(bucket))}},
                    count, "_bucket");
    }
    metrics.add({{"source", source}, {"le", "+Inf"}}, count, "_bucket");
    metrics.add({{"source", source}}, times.at("seconds"), "_sum");
    metrics.add({{"source", source}}, count, "_count");
  }
}

void expose_job(Exposition& metrics, const Json& status) {
  const Json& drain = status.at("drain");
  const Json& checkpoints = status.at("checkpoints");
  metrics.gauge("job_members", "The nodes that take part now.", status.at("members"));
  metrics.gauge("job_lost_members", "The nodes that went without leaving.", status.at("lost_ranks").size());
  metrics.gauge("job_undrained_bytes", "What the backing store lacks of all closed files.",
                drain.at("job_pending_bytes"));
  metrics.gauge("drain_complete_timestamp_seconds", "The backing store has all that was finished until then.",
                drain.at("complete_until"));
  metrics.gauge("drain_held_up", "Whether an error holds the drain up.", !drain.at("error").is_null());
  metrics.gauge("drain_behind", "Whether a checkpoint began before the last had drained.",
                checkpoints.at("behind"));
  metrics.gauge("drain_streams", "How many writes to the backing store may be under way.",
                drain.at("streams"));
  metrics.begin("checkpoints_total", "counter", "The bursts of writes that this sequencer has seen.");
  metrics.add({}, checkpoints.at("count"));
  metrics.gauge("checkpoint_period_seconds", "The period of the bursts.", checkpoints.at("period_seconds"));
  metrics.gauge("checkpoint_period_confidence_ratio", "How sure that is.", checkpoints.at("confidence"));
  metrics.gauge("next_checkpoint_timestamp_seconds", "When the next burst is due.",
                checkpoints.at("next_at"));
  const Json& items = checkpoints.at("latest");
  const auto last = std::find_if(items.rbegin(), items.rend(),
                                 [](const Json& item) { return item.at("uploaded") == true; });
  if (last == items.rend()) return;
  metrics.gauge("last_checkpoint_info", "The latest that has been uploaded.", 1,
                {{"name", last->at("name")}});
  metrics.gauge("last_checkpoint_size_bytes", "Its size.", last->at("bytes"));
  metrics.gauge("last_checkpoint_stall_seconds", "From its first write to its last close.",
                last->at("stall_seconds"));
  metrics.gauge("last_checkpoint_drain_seconds", "From then to the end of its upload.",
                last->at("drain_seconds"));
  metrics.gauge("last_checkpoint_overlap_ratio", "That time over the interval.", last->at("overlap"));
}

}  // namespace

std::string render_metrics(const Json& status, const Json& read_times) {
  Exposition metrics;
  // Prometheus itself sets `job`.
  metrics.gauge("mount_info", "What this daemon serves.", 1,
                {{"version", status.at("version")},
                 {"job_name", status.at("job")},
                 {"rank", status.at("rank").dump()},
                 {"mount_point", status.at("mount_point")},
                 {"backing", status.at("backing")}});
  metrics.gauge("in_touch", "Whether this node is in touch with its job.", status.at("in_touch"));
  metrics.begin("read_bytes_total", "counter", "What was read, but for what the kernel answered alone.");
  for (const char* source : kSources) metrics.add({{"source", source}}, status.at("read_bytes").at(source));
  expose_read_times(metrics, read_times);
  metrics.begin("transport_bytes_total", "counter", "Payload to and from other nodes.");
  for (const auto& [name, bytes] : status.at("transport_bytes").items()) {
    for (const char* direction : {"sent", "received"})
      metrics.add({{"transport", name}, {"direction", direction}}, bytes.at(direction));
  }
  metrics.gauge("alerts", "How many of this node's alerts stand.", status.at("alerts").size());
  metrics.gauge("cache_capacity_bytes", "The size of this node's caches.",
                status.at("cache").at("capacity_bytes"));
  metrics.begin("cache_used_bytes", "gauge", "What they hold.");
  for (const std::string use : {"home", "copy", "written", "partner"})
    metrics.add({{"use", use}}, status.at("cache").at(use + "_bytes"));
  metrics.begin("overflow_bytes_total", "counter", "Writes that the cache had no room for.");
  for (const std::string place : {"peer", "backing"})
    metrics.add({{"destination", place}}, status.at("overflow").at(place + "_bytes"));
  metrics.gauge("undrained_bytes", "Written here, held here, and not yet drained.",
                status.at("drain").at("pending_bytes"));
  metrics.gauge("unprotected_bytes", "Written here, and with fewer copies than asked for.",
                status.at("drain").at("unprotected_bytes"));
  if (status.at("rank") == status.at("sequencer")) expose_job(metrics, status);
  return metrics.text();
}

}  // namespace cistern
