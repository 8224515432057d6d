#include "daemon/report/page.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <ranges>

#include "daemon/control/sizes.hpp"
#include "daemon/control/times.hpp"
#include "daemon/report/charts.hpp"
#include "daemon/report/html.hpp"
#include "daemon/report/timeline.hpp"

namespace cistern {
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

// What a cache holds: its key, its colour, and its words.
constexpr std::array<std::array<const char*, 3>, 4> kUses{
    {{"home_bytes", "local", "read, kept for the job"},
     {"copy_bytes", "peer", "read, a spare copy"},
     {"written_bytes", "written", "written here"},
     {"partner_bytes", "partner", "backup of another node's writes"}}};

using Cells = std::vector<std::string>;

std::string size_at(const Json& group, const char* key) { return format_size(group.value(key, uint64_t{0})); }
std::string text_at(const Json& group, const char* key) { return escape_html(group.value(key, "")); }

std::string span_at(const Json& group, const char* key) {
  return group.at(key).is_null() ? "–" : format_span(group.at(key));
}

std::string table_of(const Cells& heads, const std::vector<Cells>& rows) {
  std::string text = fmt::format(R"(<div class="wide"><table><tr><th>{})", fmt::join(heads, "<th>"));
  for (const Cells& row : rows) text += fmt::format("\n<tr><td>{}", fmt::join(row, "<td>"));
  return text + "</table></div>\n";
}

std::string key_for(std::string_view kind, std::string_view words) {
  return fmt::format(R"(<span class="key"><i class="{}"></i>{}</span> )", kind, escape_html(words));
}

std::string framed(const std::string& chart) { return R"(<div class="wide">)" + chart + "</div>\n"; }

std::string heading(const Json& summary) {
  const double began = summary.at("began_at");
  const size_t nodes = summary.at("nodes").size();
  std::string text = fmt::format(
      "<h1>I/O of job {}</h1>\n<p>{}, on {} node{}, for {} from {:%Y-%m-%d %H:%M} UTC</p>\n",
      text_at(summary, "job"), text_at(summary, "backing"), nodes, nodes == 1 ? "" : "s",
      format_span(summary.at("as_of").get<double>() - began), fmt::gmtime(static_cast<std::time_t>(began)));
  if (const std::vector<uint32_t> missing = summary.at("missing_ranks"); !missing.empty())
    text += fmt::format("<p>Without rank {}: lost, silent, or gone without --report.</p>\n",
                        fmt::join(missing, ", "));
  const Json& checkpoints = summary.at("checkpoints");
  double stalls = 0;
  for (const Json& item : checkpoints.at("latest")) stalls += item.value("stall_seconds", 0.0);
  const auto tile = [](std::string_view name, const std::string& value) {
    return fmt::format("<div><dt>{}<dd>{}</div>", name, value);
  };
  const bool has_all = checkpoints.at("count") == checkpoints.at("latest").size();
  return text + "<dl>" + tile("Read from the store", size_at(summary.at("read_bytes"), "backing")) +
         tile("Checkpoints", checkpoints.at("count").dump()) +
         tile("Their period", span_at(checkpoints, "last_period_seconds")) +
         tile(has_all ? "Spent writing them" : "Spent writing the latest", format_span(stalls)) +
         tile("Undrained", size_at(summary.at("drain"), "job_pending_bytes")) + "</dl>\n";
}

std::string advice_section(const Json& summary) {
  if (summary.at("advice").empty())
    return "<h2>Advice</h2>\n<p>Nothing in these figures calls for a change.</p>\n";
  std::string text = "<h2>Advice</h2>\n<ul>";
  for (const Json& item : summary.at("advice"))
    text += fmt::format("<li><b>{}</b> {}\n", text_at(item, "finding"), text_at(item, "remedy"));
  return text + "</ul>\n";
}

std::string read_sections(const Json& summary) {
  std::string keys;
  std::vector<Cells> rows;
  for (size_t source = 0; source < kSources.size(); ++source) {
    const char* const key = kSources.at(source);
    keys +=
        key_for(key, fmt::format("{}, {}", kSourceNames.at(source), size_at(summary.at("read_bytes"), key)));
    const Json& times = summary.at("latency").at(key);
    if (times.is_null()) continue;
    rows.push_back({kSourceNames.at(source), times.at("reads").dump(), span_at(times, "median_seconds"),
                    format_span(times.value("p75_seconds", 0.0) - times.value("p25_seconds", 0.0)),
                    span_at(times, "p99_seconds"), span_at(times, "mean_seconds")});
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

std::string checkpoint_section(const Json& summary) {
  const Json& items = summary.at("checkpoints").at("latest");
  if (items.empty()) return "<h2>Checkpoints</h2>\n<p>The job has written no burst of 1 MiB or more.</p>\n";
  std::vector<Cells> rows;
  for (const Json& item : std::views::reverse(items)) {
    const Json& overlap = item.at("overlap");
    const double closed = item.value("began_at", 0.0) + item.value("stall_seconds", 0.0);
    rows.push_back(
        {text_at(item, "name"), format_span(item.value("began_at", 0.0) - summary.value("began_at", 0.0)),
         item.at("files").dump(), size_at(item, "bytes"), span_at(item, "stall_seconds"),
         item.at("uploaded") == true ? span_at(item, "drain_seconds") : "under way",
         overlap.is_null() ? "–" : fmt::format("{:.1f}%", 100 * overlap.get<double>()),
         item.at("published_at").is_null() ? "not yet"
                                           : format_span(item.value("published_at", 0.0) - closed)});
  }
  return fmt::format(
      "<h2>Checkpoints and their drains</h2>\n<p>{}{}{}</p>\n{}"
      "<p>Overlap is the drain's share of the interval; the target is {:g}%. A checkpoint is visible on the "
      "store once it is known to be whole.</p>\n{}",
      key_for("local", "stall: first write to last close"),
      key_for("backing", "drain: from then until it is uploaded"), key_for("late", "overtaken by the next"),
      framed(chart_of_checkpoints(summary)), 100 * summary.at("drain").value("overlap_target", 0.0),
      table_of({"name", "began after", "files", "size", "stall", "drain", "overlap", "visible after"}, rows));
}

std::string cache_section(const Json& summary) {
  std::string keys;
  for (const auto& [key, kind, words] : kUses) keys += key_for(kind, words);
  std::vector<Cells> rows;
  for (const Json& node : summary.at("nodes")) {
    const Json& cache = node.at("cache");
    std::string bar;
    uint64_t used = 0;
    for (const auto& [key, kind, words] : kUses) {
      used += cache.value(key, uint64_t{0});
      bar +=
          fmt::format(R"(<i class="{}" style="width:{:.1f}%" title="{}"></i>)", kind,
                      100 * cache.value(key, 0.0) / cache.value("capacity_bytes", 1.0), size_at(cache, key));
    }
    rows.push_back({fmt::format("{} on {}", node.value("rank", 0U), text_at(node, "host")),
                    R"(<div class="bar">)" + bar + "</div>", format_size(used),
                    size_at(cache, "capacity_bytes"), size_at(node.at("read_bytes"), "peer"),
                    size_at(node.at("read_bytes"), "backing")});
  }
  return fmt::format("<h2>Each node's cache</h2>\n<p>{}</p>\n{}", keys,
                     table_of({"rank", "holds", "used", "of", "read from nodes", "from the store"}, rows));
}

}  // namespace

std::string render_page(const Json& summary) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Cistern: I/O of job {}</title>
<style>{}</style>
{}{}{}{}{}</html>
)",
                     text_at(summary, "job"), kStyle, heading(summary), advice_section(summary),
                     read_sections(summary), checkpoint_section(summary), cache_section(summary));
}

}  // namespace cistern
