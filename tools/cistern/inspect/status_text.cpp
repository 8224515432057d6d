#include "tools/cistern/inspect/status_text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "daemon/status/job_note.hpp"
#include "daemon/status/progress.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::cli {
namespace {

template <class... Values>
std::string row(std::string_view label, fmt::format_string<Values...> format, Values&&... values) {
  return fmt::format("{:<13}{}\n", label, fmt::format(format, std::forward<Values>(values)...));
}

std::string reads_row(const NodeStatus& status) {
  const BySource<uint64_t>& reads = status.read_bytes;
  if (reads.local + reads.peer + reads.backing + status.asked_bytes == 0) return row("read", "nothing yet");
  const std::string of_neighbours =
      status.neighbour_bytes == 0
          ? ""
          : fmt::format(", {} from other jobs' caches", format_size(status.neighbour_bytes));
  return row("read", "{} by programs{}", format_size(status.asked_bytes),
             status.hit_rate ? fmt::format(", with a hit rate of {:.0f}%", 100 * *status.hit_rate) : "") +
         row("fetched", "{} from the backing store, {} from peers{}", format_size(reads.backing),
             format_size(reads.peer), of_neighbours);
}

std::string bypass_row(const BypassStatus& bypass) {
  if (bypass.read_bytes + bypass.mapped_bytes == 0) return "";
  return row("bypass", "{} more read and {} mapped straight from the cache", format_size(bypass.read_bytes),
             format_size(bypass.mapped_bytes));
}

std::string describe_latency(const LatencyStatus& one) {
  return fmt::format("{:.2f} ms ± {:.2f}", 1e3 * one.median_seconds, 1e3 * one.spread_seconds / 2);
}

std::string describe_latency(const PeerLatency& one) {
  return describe_latency(LatencyStatus(one)) + (one.avoided ? " (avoided)" : "");
}

std::string describe_source(const auto& source) {
  std::vector<std::string> kinds;
  if (source.small) kinds.push_back("small reads " + describe_latency(*source.small));
  if (source.bulk) kinds.push_back("large reads " + describe_latency(*source.bulk));
  return kinds.empty() ? "not measured yet" : fmt::format("{}", fmt::join(kinds, ", "));
}

std::string source_rows(const SourcesStatus& sources) {
  constexpr size_t kMaxPeers = 4;
  std::vector<PeerSource> peers = sources.peers;
  if (peers.empty()) return "";
  const auto slowest = [](const PeerSource& peer) {
    return std::max(peer.small ? peer.small->median_seconds : 0, peer.bulk ? peer.bulk->median_seconds : 0);
  };
  std::ranges::sort(peers, std::greater(), slowest);
  std::string text =
      row("sources",
          "--read-source {}; {} came from the store since that was faster than a peer, and {} was asked of "
          "the store and a peer at once",
          sources.mode, format_size(sources.diverted_bytes), format_size(sources.hedged_bytes));
  text += row("", "backing store: {}", describe_source(sources.backing));
  for (const PeerSource& peer : std::span(peers).first(std::min(kMaxPeers, peers.size())))
    text += row("", "rank {}: {}", peer.rank, describe_source(peer));
  return peers.size() > kMaxPeers ? text + row("", "and {} faster peers", peers.size() - kMaxPeers) : text;
}

std::string tier_rows(const std::vector<TierStatus>& tiers) {
  std::string text;
  for (size_t index = 0; tiers.size() > 1 && index < tiers.size(); ++index) {
    const TierStatus& tier = tiers[index];
    text +=
        row(fmt::format("tier {}", index), "{} of {} in {}; reads take {:.3f} ms, speed class {}{}",
            format_size(tier.used_bytes), format_size(tier.capacity_bytes), tier.path,
            1e3 * tier.read_seconds.value_or(0), tier.level, tier.takes_writes ? "; takes the writes" : "");
  }
  return text;
}

std::string plan_rows(const PlanStatus& plan) {
  std::string text =
      plan.weighted
          ? row("plan", "{} files by weight, of which the first {} have been dealt with", plan.files,
                plan.reached)
          : row("plan", "{} of {} reads made, and prefetched up to {}", plan.read, plan.files, plan.reached);
  if (plan.missing == 0) return text;
  return text + row("", "{} not found, such as {}", plan.missing, plan.first_missing.value_or(""));
}

std::string outlook_of(const JobDrain& drain) {
  if (drain.activity == "uploading")
    return fmt::format("uploading {}{}", format_size(drain.bytes_to_upload), describe_pace(drain));
  if (drain.activity == "publishing") return "giving the uploaded files their names";
  if (drain.next_at)
    return fmt::format("waiting until {}, for --drain-every; `cistern drain` ends the wait",
                       format_moment(*drain.next_at));
  if (drain.activity == "awaiting_close") return "waiting for files to be closed";
  return "waiting for the writes to pause, so that a checkpoint appears whole: 2 s, or 30 s in a new "
         "directory (5 min at most); `cistern drain` ends the wait";
}

// `bytes` are the whole job's.
std::string drain_rows(const JobDrain& drain, uint64_t bytes, bool is_ending, bool is_live) {
  const uint64_t records = drain.pending_records;
  std::string text;
  if (!drain.complete_until) {
    text += row("undrained", "unknown: the node that orders the job's writes does not answer");
  } else if (records == 0) {
    text += row("undrained", "nothing; the backing store {} all that the job {}", is_live ? "has" : "had",
                is_live ? "has closed" : "had closed then");
  } else {
    text += row("undrained", "{} in {} change{} of the whole job: {}", format_size(bytes), records,
                records == 1 ? "" : "s", describe_undrained_paths(drain));
    if (is_live && !drain.error) text += row("drain", "{}", outlook_of(drain));
    text += row("safe up to", "{}, on the backing store", format_moment(*drain.complete_until));
    if (is_live && drain.seconds_at_risk > 0)
      text += row("at risk", "{} of work, if all nodes were lost", format_duration(drain.seconds_at_risk));
  }
  if (drain.error.has_value()) text += row("held up by", "{}", *drain.error);
  if (is_ending)
    text += row("ending", "{}",
                is_live ? "the job may end soon, so `close` waits for the backing store"
                        : "the job had been warned of its end");
  return text;
}

std::string describe_pacing(const NodeDrain& drain) {
  static const std::map<std::string, std::string_view> kReasons{
      {"one_copy", "data is on one node only"},
      {"short_of_space", "a cache is short of space"},
      {"waited_for", "someone waits for it"},
      {"ending", "the job may end soon"}};
  if (drain.awaits_turn) return "waits for other jobs' drains, for --coordinate";
  const auto& haste = drain.unpaced_because;
  if (!haste) return fmt::format("aims to drain within {:g}% of the interval", 100 * drain.overlap_target);
  const auto reason = kReasons.find(*haste);
  return fmt::format("at full speed{}{}", reason == kReasons.end() ? "" : ", since ",
                     reason == kReasons.end() ? "" : reason->second);
}

std::string describe_checkpoint(const CheckpointStatus& item) {
  const auto& overlap = item.overlap;
  const std::string drain =
      !item.uploaded ? "not uploaded yet"
      : !item.drain_seconds
          ? "skipped"
          : fmt::format("uploaded in {}{}", format_span(*item.drain_seconds),
                        !overlap ? "" : fmt::format(" ({:.1f}% of the interval)", 100 * *overlap));
  return fmt::format("{}: {}, written in {}, {}{}", item.name, format_size(item.bytes),
                     format_span(item.stall_seconds), drain,
                     item.uploaded && !item.published_at ? "; not yet visible on the store" : "");
}

std::string checkpoint_rows(const NodeStatus& status) {
  constexpr size_t kMaxShown = 5;
  const CheckpointsStatus& checkpoints = status.checkpoints;
  const NodeDrain& drain = status.drain;
  const auto& latest = checkpoints.latest;
  const auto& period = checkpoints.period_seconds;
  if (latest.empty() && !period) return "";
  std::string interval = "no regular interval yet";
  if (period.has_value()) {
    const double wait = checkpoints.next_at.value_or(0) - seconds_now();
    const std::string when = std::abs(wait) < 0.5 ? "is due now"
                             : wait < 0           ? "was due " + format_duration(-wait) + " ago"
                                                  : "in " + format_duration(wait);
    interval = fmt::format("every {} (confidence {:.2f}); the next {}", format_span(*period),
                           checkpoints.confidence.value_or(0), when);
  }
  std::string text = row("checkpoints", "{} so far; {}", checkpoints.count, interval);
  for (const CheckpointStatus& item : std::span(latest).last(std::min(kMaxShown, latest.size())))
    text += row("", "{}", describe_checkpoint(item));
  const auto& limit = drain.limit_bytes_per_second;
  text += row("pace", "{}; up to {} writes to the store at once{}", describe_pacing(drain),
              drain.streams.value_or(0),
              !limit ? "" : fmt::format(", and at most {}/s", format_size(static_cast<uint64_t>(*limit))));
  if (checkpoints.behind)
    text += row("warning",
                "the drain is behind: a checkpoint began before the last had drained; save less often{}",
                !limit ? "" : ", or raise --drain-limit");
  return text;
}

std::string overflow_rows(const OverflowStatus& overflow) {
  if (overflow.peer_bytes + overflow.backing_bytes == 0) return "";
  return row("overflow", "the cache was full: {} went to peers, and {} to the backing store",
             format_size(overflow.peer_bytes), format_size(overflow.backing_bytes));
}

std::string transport_rows(const NodeStatus& status) {
  std::string text = row("transport", "{} at {}", status.transport, status.address);

  for (const auto& [name, bytes] : status.transport_bytes)
    text += row("", "{}: {} sent, {} received", name, format_size(bytes.sent), format_size(bytes.received));
  return text;
}

std::string alert_rows(const NodeStatus& status, std::string_view place) {
  std::string text;
  for (const AlertStatus& alert : status.alerts) text += row("alert", "{}{}", place, alert.text);
  return text;
}

std::string job_rows(const NodeStatus& status) {
  const uint64_t members = status.members;
  std::string text = row("mount", "{}{}", status.mount_point,
                         status.mount_point == status.backing ? ", in place" : " shows " + status.backing) +
                     row("job", "{}, on {} node{}; node {} runs the drain", status.job, members,
                         members == 1 ? "" : "s", status.sequencer);
  if (const auto& lost = status.lost_ranks; !lost.empty())
    text += row("lost", "rank {}", fmt::join(lost, ", "));
  return text;
}

}  // namespace

std::string describe_node(const NodeStatus& status) {
  const CacheStatus& cache = status.cache;
  const NodeDrain& drain = status.drain;
  std::string text = job_rows(status);
  text += row("node", "rank {} on {}, pid {}{}", status.rank, status.host, status.pid,
              status.in_touch ? "" : "; out of touch with the job");
  if (status.restarts > 0) text += row("restarts", "{}; the log has the causes", status.restarts);
  text += reads_row(status) + row("", "({})", status.read_bytes_note) + bypass_row(status.bypass);
  text += row("cache", "{} that it serves to the job, {} in copies, {} written here, out of {}",
              format_size(cache.home_bytes), format_size(cache.copy_bytes), format_size(cache.written_bytes),
              format_size(cache.capacity_bytes));
  text += tier_rows(cache.tiers) + source_rows(status.sources) + (status.plan ? plan_rows(*status.plan) : "");
  text += overflow_rows(status.overflow);
  text += drain_rows(drain, drain.job_pending_bytes, status.ending, true) + checkpoint_rows(status);
  if (drain.copies > 1)
    text += row(
        "copies",
        "undrained data is kept on {} nodes; {} of this node's still waits for that; it holds {} for others",
        drain.copies, format_size(drain.unprotected_bytes), format_size(cache.partner_bytes));
  text += transport_rows(status) + alert_rows(status, "");
  if (status.read_only) text += row("read-only", "this node refuses all changes");
  text += row("passthrough", "{}: {}", status.passthrough ? "on" : "off", status.passthrough_reason);
  if (status.metrics) text += row("metrics", "http://{}/metrics", *status.metrics);
  return text + row("log", "{}", status.log);
}

std::string describe_nodes(const Json& statuses) {
  constexpr std::string_view kColumns = "{:>4}  {:<16} {:>11} {:>11} {:>11} {:>11} {:>11}\n";
  std::string table =
      fmt::format(kColumns, "rank", "host", "read", "from peers", "from store", "cached", "undrained");
  NodeStatus total;
  BypassStatus bypass;
  std::optional<NodeStatus> any;
  std::string alerts;
  for (const Json& answer : statuses) {
    const auto status = answer.get<NodeStatus>();
    if (answer.contains("error")) {
      table += fmt::format("{:>4}  does not answer: {}\n", status.rank, answer.value("error", ""));
      continue;
    }
    if (!any) any = status;
    alerts += alert_rows(status, fmt::format("on rank {}: ", status.rank));
    const auto& own = status.read_bytes;
    const CacheStatus& cache = status.cache;
    for (size_t source = 0; source < kSources.size(); ++source) total.read_bytes.at(source) += own.at(source);
    total.asked_bytes += status.asked_bytes;
    total.neighbour_bytes += status.neighbour_bytes;
    bypass.read_bytes += status.bypass.read_bytes;
    bypass.mapped_bytes += status.bypass.mapped_bytes;
    table += fmt::format(kColumns, status.rank, status.host, format_size(status.asked_bytes),
                         format_size(own.peer), format_size(own.backing),
                         format_size(cache.home_bytes + cache.copy_bytes),
                         format_size(status.drain.pending_bytes));
  }
  if (!any) return table;
  total.hit_rate = hit_rate_of(total.asked_bytes, total.read_bytes.backing);
  return job_rows(*any) + reads_row(total) + row("", "({})", any->read_bytes_note) + bypass_row(bypass) +
         drain_rows(any->drain, any->drain.job_pending_bytes, any->ending, true) + checkpoint_rows(*any) +
         alerts + "\n" + table;
}

std::string describe_note(const JobNote& note) {
  std::string text = row("job", "{} on {}", note.job, note.backing) +
                     row("as of", "{}", format_moment(note.written_at)) +
                     drain_rows(note.drain, note.drain.pending_bytes, note.ending, false);
  if (note.holders.empty())
    return text +
           row("", "a clean end removes this status, so the job still runs, or was killed after that moment");
  return text + row("held by", "{}", describe_holders(note, SIZE_MAX)) +
         row("",
             "if the job is dead, run `cistern recover` on all of those at once, with its --cache if it had "
             "one");
}

}  // namespace cistern::cli
