#include "daemon/report/page.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <ranges>

#include "daemon/report/charts.hpp"
#include "daemon/report/html.hpp"
#include "daemon/report/timeline.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2330; --soft: #596275; --rule: #dde2ea; --panel: #f3f5f9 }
@media (prefers-color-scheme: dark) {
  :root { --page: #14181f; --ink: #e6eaf1; --soft: #a0a9ba; --rule: #323a48; --panel: #1e242e }
}
body { margin: 2rem auto; padding: 0 1rem; max-width: 60rem; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 1.6rem } h2 { margin: 1.8rem 0 .3rem; font-size: 1.15rem }
p { margin: .3rem 0; color: var(--soft) } li { margin: .3rem 0 }
dl { display: flex; flex-wrap: wrap; gap: .7rem; margin: 1.2rem 0 }
dl div { flex: 1 1 9rem; padding: .6rem .9rem; border-radius: .4rem; background: var(--panel) }
dt { color: var(--soft) } dd { margin: 0; font-size: 1.3rem; font-weight: 600 }
.wide { overflow: auto; max-height: 26rem } svg { display: block; min-width: 40rem }
text { fill: var(--soft); font-size: 12px } .rule { stroke: var(--rule) }
table { width: 100%; margin-top: .4rem; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap }
th { position: sticky; top: 0; background: var(--page); color: var(--soft); font-weight: 400 }
th:first-child, td:first-child { min-width: 8rem; text-align: left; white-space: normal }
.local { --hue: #1b9e77 } .peer { --hue: #3b7dd8 } .backing { --hue: #e69f00 } .late { --hue: #d1395c }
.written { --hue: #9467bd } .partner { --hue: #8c96a8 } .ink { --hue: var(--ink) }
rect { fill: var(--hue) } i { display: inline-block; width: .8em; height: .8em; background: var(--hue) }
.key { margin-right: 1.2em; white-space: nowrap } .key i { margin-right: .4em }
.bar { display: flex; min-width: 16rem; background: var(--panel) }
)";

// What a cache holds.
struct CacheUse {
  uint64_t CacheStatus::* bytes;
  const char* colour;
  const char* words;
};
constexpr std::array<CacheUse, 4> kUses{
    {{&CacheStatus::home_bytes, "local", "read, kept for the job"},
     {&CacheStatus::copy_bytes, "peer", "read, a spare copy"},
     {&CacheStatus::written_bytes, "written", "written here"},
     {&CacheStatus::partner_bytes, "partner", "backup of another node's writes"}}};

using Cells = std::vector<std::string>;

std::string span_if(std::optional<double> seconds) { return seconds ? format_span(*seconds) : "–"; }

std::string table_of(const Cells& heads, const std::vector<Cells>& rows) {
  std::string text = fmt::format(R"(<div class="wide"><table><tr><th>{})", fmt::join(heads, "<th>"));
  for (const Cells& row : rows) text += fmt::format("\n<tr><td>{}", fmt::join(row, "<td>"));
  return text + "</table></div>\n";
}

std::string key_for(std::string_view kind, std::string_view words) {
  return fmt::format(R"(<span class="key"><i class="{}"></i>{}</span> )", kind, escape_html(words));
}

std::string framed(const std::string& chart) { return R"(<div class="wide">)" + chart + "</div>\n"; }

std::string heading(const JobSummary& summary) {
  const double began = summary.began_at;
  const size_t nodes = summary.nodes.size();
  std::string text =
      fmt::format("<h1>I/O of job {}</h1>\n<p>{}, on {} node{}, for {} from {:%Y-%m-%d %H:%M} UTC</p>\n",
                  escape_html(summary.job), escape_html(summary.backing), nodes, nodes == 1 ? "" : "s",
                  format_span(summary.as_of - began), fmt::gmtime(static_cast<std::time_t>(began)));
  if (const auto& missing = summary.missing_ranks; !missing.empty())
    text += fmt::format("<p>Without rank {}: lost, silent, or gone without --report.</p>\n",
                        fmt::join(missing, ", "));
  const CheckpointsStatus& checkpoints = summary.checkpoints;
  double stalls = 0;
  for (const CheckpointStatus& item : checkpoints.latest) stalls += item.stall_seconds;
  const auto tile = [](std::string_view name, const std::string& value) {
    return fmt::format("<div><dt>{}<dd>{}</div>", name, value);
  };
  const bool has_all = checkpoints.count == checkpoints.latest.size();
  return text + "<dl>" + tile("Read from the store", format_size(summary.read_bytes.backing)) +
         (summary.hit_rate ? tile("Hit rate", fmt::format("{:.0f}%", 100 * *summary.hit_rate)) : "") +
         tile("Checkpoints", std::to_string(checkpoints.count)) +
         tile("Their period", span_if(checkpoints.last_period_seconds)) +
         tile(has_all ? "Spent writing them" : "Spent writing the latest", format_span(stalls)) +
         tile("Undrained", format_size(summary.drain.job_pending_bytes)) +
         (summary.drain.seconds_at_risk > 0 ? tile("Work at risk", format_span(summary.drain.seconds_at_risk))
                                            : "") +
         "</dl>\n";
}

std::string advice_section(const JobSummary& summary) {
  if (summary.advice.empty()) return "<h2>Advice</h2>\n<p>Nothing in these figures calls for a change.</p>\n";
  std::string text = "<h2>Advice</h2>\n<ul>";
  for (const Advice& item : summary.advice)
    text += fmt::format("<li><b>{}</b> {}\n", escape_html(item.finding), escape_html(item.remedy));
  return text + "</ul>\n";
}

std::string read_sections(const JobSummary& summary) {
  std::string keys;
  std::vector<Cells> rows;
  for (size_t source = 0; source < kSources.size(); ++source) {
    const char* const key = kSources.at(source);
    keys += key_for(
        key, fmt::format("{}, {}", kSourceNames.at(source), format_size(summary.read_bytes.at(source))));
    if (!summary.latency.at(source)) continue;
    const LatencySummary& times = *summary.latency.at(source);
    rows.push_back({kSourceNames.at(source), std::to_string(times.reads), span_if(times.median_seconds),
                    format_span(times.p75_seconds - times.p25_seconds), span_if(times.p99_seconds),
                    span_if(times.mean_seconds)});
  }
  constexpr std::string_view kUncounted =
      "What the kernel answers alone, from memory or by passthrough, can't be counted.";
  if (rows.empty()) return fmt::format("<h2>Reads</h2>\n<p>None has been recorded. {}</p>\n", kUncounted);
  return fmt::format(
             "<h2>Reads by source</h2>\n<p>{}</p>\n{}<p>{} What is fetched ahead counts again when it is "
             "read.</p>\n",
             keys, framed(chart_of_reads(summary)), kUncounted) +
         "<h2>Time of a read</h2>\n<p>Of one request, for up to 2 MiB. The tick is the median, the box holds "
         "half of the reads, and the line 98%.</p>\n" +
         framed(chart_of_latency(summary)) +
         table_of({"source", "reads", "median", "spread", "99th percentile", "mean"}, rows);
}

std::string checkpoint_section(const JobSummary& summary) {
  const auto& items = summary.checkpoints.latest;
  if (items.empty()) return "<h2>Checkpoints</h2>\n<p>The job has written no burst of 1 MiB or more.</p>\n";
  std::vector<Cells> rows;
  for (const CheckpointStatus& item : std::views::reverse(items)) {
    const auto& overlap = item.overlap;
    const double closed = item.began_at + item.stall_seconds;
    rows.push_back({escape_html(item.name), format_span(item.began_at - summary.began_at),
                    std::to_string(item.files), format_size(item.bytes), span_if(item.stall_seconds),
                    item.uploaded ? span_if(item.drain_seconds) : "under way",
                    !overlap ? "–" : fmt::format("{:.1f}%", 100 * *overlap),
                    !item.published_at ? "not yet" : format_span(*item.published_at - closed)});
  }
  return fmt::format(
      "<h2>Checkpoints and their drains</h2>\n<p>{}{}{}</p>\n{}"
      "<p>Overlap is the drain's share of the interval; the target is {:g}%. A checkpoint is visible on the "
      "store once it is known to be whole.</p>\n{}",
      key_for("local", "stall: first write to last close"),
      key_for("backing", "drain: from then until it is uploaded"), key_for("late", "overtaken by the next"),
      framed(chart_of_checkpoints(summary)), 100 * summary.drain.overlap_target,
      table_of({"name", "began after", "files", "size", "stall", "drain", "overlap", "visible after"}, rows));
}

std::string cache_section(const JobSummary& summary) {
  std::string keys;
  for (const auto& [bytes, kind, words] : kUses) keys += key_for(kind, words);
  std::vector<Cells> rows;
  for (const NodeSummary& node : summary.nodes) {
    const CacheStatus& cache = node.cache;
    std::string bar;
    uint64_t used = 0;
    for (const auto& [bytes, kind, words] : kUses) {
      used += cache.*bytes;
      bar += fmt::format(R"(<i class="{}" style="width:{:.1f}%" title="{}"></i>)", kind,
                         100 * static_cast<double>(cache.*bytes) / static_cast<double>(cache.capacity_bytes),
                         format_size(cache.*bytes));
    }
    rows.push_back({fmt::format("{} on {}", node.rank, escape_html(node.host)),
                    R"(<div class="bar">)" + bar + "</div>", format_size(used),
                    format_size(cache.capacity_bytes), format_size(node.read_bytes.peer),
                    format_size(node.read_bytes.backing)});
  }
  return fmt::format("<h2>Each node's cache</h2>\n<p>{}</p>\n{}", keys,
                     table_of({"rank", "holds", "used", "of", "read from nodes", "from the store"}, rows));
}

}  // namespace

std::string render_page(const JobSummary& summary) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Cistern: I/O of job {}</title>
<style>{}</style>
{}{}{}{}{}</html>
)",
                     escape_html(summary.job), kStyle, heading(summary), advice_section(summary),
                     read_sections(summary), checkpoint_section(summary), cache_section(summary));
}

}  // namespace cistern::daemon
