#include "tools/cistern/status_text.hpp"

#include <fmt/ranges.h>

#include "daemon/control/job_note.hpp"
#include "daemon/control/progress.hpp"
#include "daemon/control/sizes.hpp"
#include "daemon/control/times.hpp"

namespace cistern {
namespace {

uint64_t count_of(const Json& group, const char* key) { return group.value(key, uint64_t{0}); }
std::string size_of(const Json& group, const char* key) { return format_size(count_of(group, key)); }

template <class... Values>
std::string row(std::string_view label, fmt::format_string<Values...> format, Values&&... values) {
  return fmt::format("{:<13}{}\n", label, fmt::format(format, std::forward<Values>(values)...));
}

std::string reads_row(const Json& reads) {
  const double all =
      static_cast<double>(count_of(reads, "local") + count_of(reads, "peer") + count_of(reads, "backing"));
  if (all == 0) return row("read", "nothing yet");
  const auto share = [&](const char* key) {
    return fmt::format("{} ({:.0f}%)", size_of(reads, key),
                       100 * static_cast<double>(count_of(reads, key)) / all);
  };
  return row("read", "{} local, {} from peers, {} from the backing store", share("local"), share("peer"),
             share("backing"));
}

std::string describe_latency(const Json& figures) {
  std::vector<std::string> kinds;
  for (const char* kind : {"small", "bulk"}) {
    const Json& one = figures.at(kind);
    if (one.is_null()) continue;
    kinds.push_back(fmt::format("{} reads {:.2f} ms ± {:.2f}{}", kind, 1e3 * one.value("median_seconds", 0.0),
                                1e3 * one.value("spread_seconds", 0.0) / 2,
                                one.value("avoided", false) ? " (avoided)" : ""));
  }
  return kinds.empty() ? "not measured yet" : fmt::format("{}", fmt::join(kinds, ", "));
}

std::string source_rows(const Json& sources) {
  constexpr size_t kMostPeers = 4;
  std::vector<Json> peers = sources.at("peers");
  if (peers.empty()) return "";
  const auto slowest = [](const Json& peer) {
    const auto median = [&](const char* kind) {
      return peer.at(kind).is_null() ? 0 : peer.at(kind).value("median_seconds", 0.0);
    };
    return std::max(median("small"), median("bulk"));
  };
  std::ranges::sort(peers, std::greater(), slowest);
  std::string text =
      row("sources", "{}; {} taken from the store for its speed, {} asked of it as well",
          sources.value("mode", ""), size_of(sources, "diverted_bytes"), size_of(sources, "hedged_bytes"));
  text += row("", "backing store: {}", describe_latency(sources.at("backing")));
  for (const Json& peer : std::span(peers).first(std::min(kMostPeers, peers.size())))
    text += row("", "rank {}: {}", count_of(peer, "rank"), describe_latency(peer));
  return peers.size() > kMostPeers ? text + row("", "and {} faster peers", peers.size() - kMostPeers) : text;
}

std::string tier_rows(const Json& tiers) {
  std::string text;
  for (size_t index = 0; tiers.size() > 1 && index < tiers.size(); ++index) {
    const Json& tier = tiers[index];
    text += row(fmt::format("tier {}", index), "{} of {} in {}; reads take {:.3f} ms, level {}{}",
                size_of(tier, "used_bytes"), size_of(tier, "capacity_bytes"), tier.value("path", ""),
                1e3 * tier.value("read_seconds", 0.0), count_of(tier, "level"),
                tier.value("takes_writes", false) ? "; takes the writes" : "");
  }
  return text;
}

std::string plan_rows(const Json& plan) {
  if (plan.is_null()) return "";
  std::string text = plan.value("weighted", false)
                         ? row("plan", "{} files by weight, of which the first {} have been dealt with",
                               count_of(plan, "files"), count_of(plan, "reached"))
                         : row("plan", "{} of {} reads made, and prefetched up to {}", count_of(plan, "read"),
                               count_of(plan, "files"), count_of(plan, "reached"));
  if (count_of(plan, "missing") == 0) return text;
  return text +
         row("", "{} not found, such as {}", count_of(plan, "missing"), plan.value("first_missing", ""));
}

std::string outlook_of(const Json& drain) {
  if (drain.at("activity") == "uploading")
    return fmt::format("uploading {}{}", size_of(drain, "bytes_to_upload"), describe_pace(drain));
  if (drain.at("activity") == "publishing") return "giving the uploaded files their names";
  if (drain.at("activity") == "awaiting_close") return "waiting for files to be closed";
  return "waiting for the writes to pause, so that a checkpoint appears whole: 2 s, or 30 s in a new "
         "directory";
}

// `bytes` is the key of the whole job's.
std::string drain_rows(const Json& report, const char* bytes, bool is_live) {
  const Json& drain = report.at("drain");
  const uint64_t records = count_of(drain, "pending_records");
  std::string text;
  if (drain.at("complete_until").is_null()) {
    text += row("undrained", "unknown, without the sequencer");
  } else if (records == 0) {
    text += row("undrained", "nothing; the backing store {} all that the job {}", is_live ? "has" : "had",
                is_live ? "has closed" : "had closed then");
  } else {
    text += row("undrained", "{} in {} change{} of the whole job: {}", size_of(drain, bytes), records,
                records == 1 ? "" : "s", describe_undrained_paths(report));
    if (is_live && drain.at("error").is_null()) text += row("drain", "{}", outlook_of(drain));
    text += row("complete", "the backing store has all up to {}",
                format_moment(drain.value("complete_until", 0.0)));
  }
  if (drain.at("error").is_string()) text += row("held up by", "{}", drain.value("error", ""));
  if (report.value("ending", false))
    text += row("ending", "{}",
                is_live ? "the job may end soon, so `close` waits for the backing store"
                        : "the job had been warned of its end");
  return text;
}

std::string describe_pacing(const Json& drain) {
  static const std::map<std::string, std::string_view> kReasons{
      {"one_copy", "data is on one node only"},
      {"short_of_space", "a cache is short of space"},
      {"waited_for", "someone waits for it"},
      {"ending", "the job may end soon"}};
  const Json& haste = drain.at("unpaced_because");
  if (haste.is_null())
    return fmt::format("aims to drain within {:g}% of the interval",
                       100 * drain.value("overlap_target", 0.0));
  const auto reason = kReasons.find(haste);
  return fmt::format("not paced{}{}", reason == kReasons.end() ? "" : ", since ",
                     reason == kReasons.end() ? "" : reason->second);
}

std::string describe_checkpoint(const Json& item) {
  const Json& overlap = item.at("overlap");
  const std::string drain =
      item.at("uploaded") != true ? "draining"
      : item.at("drain_seconds").is_null()
          ? "skipped"
          : fmt::format(
                "drain {}{}", format_span(item.at("drain_seconds")),
                overlap.is_null() ? "" : fmt::format(", overlap {:.1f}%", 100 * overlap.get<double>()));
  return fmt::format("{}: {}, stall {}, {}{}", item.value("name", ""), size_of(item, "bytes"),
                     format_span(item.at("stall_seconds")), drain,
                     item.at("uploaded") == true && item.at("published_at").is_null()
                         ? "; not yet visible on the store"
                         : "");
}

std::string checkpoint_rows(const Json& status) {
  constexpr size_t kMostShown = 5;
  const Json checkpoints = status.value("checkpoints", Json::object());
  const Json& drain = status.at("drain");
  const std::vector<Json> latest = checkpoints.value("latest", Json::array());
  const Json period = checkpoints.value("period_seconds", Json());
  if (latest.empty() && period.is_null()) return "";
  std::string rhythm = "no period found";
  if (!period.is_null()) {
    const double wait = checkpoints.value("next_at", 0.0) - seconds_now();
    const std::string when = std::abs(wait) < 0.5 ? "is due now"
                             : wait < 0           ? "was due " + format_duration(-wait) + " ago"
                                                  : "in " + format_duration(wait);
    rhythm = fmt::format("every {} (confidence {:.2f}); the next {}", format_span(period),
                         checkpoints.value("confidence", 0.0), when);
  }
  std::string text = row("checkpoints", "{} so far; {}", count_of(checkpoints, "count"), rhythm);
  for (const Json& item : std::span(latest).last(std::min(kMostShown, latest.size())))
    text += row("", "{}", describe_checkpoint(item));
  const Json& limit = drain.at("limit_bytes_per_second");
  text += row("pace", "{}; {} streams for the job{}", describe_pacing(drain), count_of(drain, "streams"),
              limit.is_null() ? "" : fmt::format(", and at most {}/s", format_size(limit)));
  if (checkpoints.value("behind", false))
    text += row("warning",
                "the drain is behind: a checkpoint began before the last had drained; save less often{}",
                limit.is_null() ? "" : ", or raise --drain-limit");
  return text;
}

std::string overflow_rows(const Json& overflow) {
  if (count_of(overflow, "peer_bytes") + count_of(overflow, "backing_bytes") == 0) return "";
  return row("overflow", "the cache was full: {} went to peers, and {} to the backing store",
             size_of(overflow, "peer_bytes"), size_of(overflow, "backing_bytes"));
}

std::string transport_rows(const Json& status) {
  std::string text = row("transport", "{} at {}", status.value("transport", ""), status.value("address", ""));
  const Json traffic = status.value("transport_bytes", Json::object());
  for (const auto& [name, bytes] : traffic.items())
    text += row("", "{}: {} sent, {} received", name, size_of(bytes, "sent"), size_of(bytes, "received"));
  return text;
}

std::string alert_rows(const Json& status, std::string_view place) {
  std::string text;
  for (const Json& alert : status.value("alerts", Json::array()))
    text += row("alert", "{}{}", place, alert.value("text", ""));
  return text;
}

std::string job_rows(const Json& status) {
  const uint64_t members = count_of(status, "members");
  std::string text =
      row("mount", "{} shows {}", status.value("mount_point", ""), status.value("backing", "")) +
      row("job", "{}, on {} node{}; the sequencer is rank {}", status.value("job", ""), members,
          members == 1 ? "" : "s", count_of(status, "sequencer"));
  if (const auto lost = status.value("lost_ranks", std::vector<uint32_t>()); !lost.empty())
    text += row("lost", "rank {}", fmt::join(lost, ", "));
  return text;
}

}  // namespace

std::string describe_node(const Json& status) {
  const Json& cache = status.at("cache");
  const Json& drain = status.at("drain");
  std::string text = job_rows(status);
  text += row("node", "rank {} on {}, pid {}{}", count_of(status, "rank"), status.value("host", ""),
              count_of(status, "pid"), status.value("in_touch", true) ? "" : "; out of touch with the job");
  text += reads_row(status.at("read_bytes")) + row("", "({})", status.value("read_bytes_note", ""));
  text +=
      row("cache", "{} at home, {} of copies, {} written here, out of {}", size_of(cache, "home_bytes"),
          size_of(cache, "copy_bytes"), size_of(cache, "written_bytes"), size_of(cache, "capacity_bytes"));
  text += tier_rows(cache.at("tiers")) + source_rows(status.at("sources")) + plan_rows(status.at("plan"));
  text += overflow_rows(status.value("overflow", Json::object()));
  text += drain_rows(status, "job_pending_bytes", true) + checkpoint_rows(status);
  text += row("copies", "{} wanted; {} of the {} undrained here has fewer; {} held for other nodes",
              drain.value("copies", 1), size_of(drain, "unprotected_bytes"), size_of(drain, "pending_bytes"),
              size_of(cache, "partner_bytes"));
  text += transport_rows(status) + alert_rows(status, "");
  text += row("passthrough", "{}: {}", status.value("passthrough", false) ? "on" : "off",
              status.value("passthrough_reason", ""));
  if (const Json metrics = status.value("metrics", Json()); metrics.is_string())
    text += row("metrics", "http://{}/metrics", metrics.get<std::string>());
  return text + row("log", "{}", status.value("log", ""));
}

std::string describe_nodes(const Json& statuses) {
  constexpr std::string_view kColumns = "{:>4}  {:<16} {:>11} {:>11} {:>11} {:>11} {:>11}\n";
  std::string table =
      fmt::format(kColumns, "rank", "host", "read local", "from peers", "from store", "cached", "undrained");
  Json reads = Json::object();
  const Json* any = nullptr;
  std::string alerts;
  for (const Json& status : statuses) {
    if (status.contains("error")) {
      table +=
          fmt::format("{:>4}  does not answer: {}\n", count_of(status, "rank"), status.value("error", ""));
      continue;
    }
    if (any == nullptr) any = &status;
    alerts += alert_rows(status, fmt::format("on rank {}: ", count_of(status, "rank")));
    const Json& own = status.at("read_bytes");
    const Json& cache = status.at("cache");
    for (const char* source : {"local", "peer", "backing"})
      reads[source] = count_of(reads, source) + count_of(own, source);
    table += fmt::format(kColumns, count_of(status, "rank"), status.value("host", ""), size_of(own, "local"),
                         size_of(own, "peer"), size_of(own, "backing"),
                         format_size(count_of(cache, "home_bytes") + count_of(cache, "copy_bytes")),
                         size_of(status.at("drain"), "pending_bytes"));
  }
  if (any == nullptr) return table;
  return job_rows(*any) + reads_row(reads) + row("", "({})", any->value("read_bytes_note", "")) +
         drain_rows(*any, "job_pending_bytes", true) + checkpoint_rows(*any) + alerts + "\n" + table;
}

std::string describe_note(const Json& note) {
  std::string text = row("job", "{} on {}", note.value("job", ""), note.value("backing", "")) +
                     row("as of", "{}", format_moment(note.value("written_at", 0.0))) +
                     drain_rows(note, "pending_bytes", false);
  if (note.at("holders").empty())
    return text +
           row("", "a clean end removes this status, so the job still runs, or was killed after that moment");
  return text + row("held by", "{}", describe_holders(note, SIZE_MAX)) +
         row("",
             "if the job is dead, run `cistern recover` on all of those at once, with its --cache if it had "
             "one");
}

}  // namespace cistern
