#include "daemon/cache_status.hpp"

namespace cistern {
namespace {

Json report_latency(const Latency& latency) {
  if (latency.samples() == 0) return {};
  return {{"median_seconds", latency.median() / 1.0s},
          {"spread_seconds", latency.spread() / 1.0s},
          {"reads", latency.samples()}};
}

}  // namespace

Json report_cache(const Node& node, const Premises& premises) {
  Json tiers = Json::array();
  uint64_t capacity = 0;
  uint64_t used = 0;
  for (const CacheDirectory* const folder : premises.tiers()) {
    const Tier& tier = node.tiers.at(tiers.size());
    capacity += folder->size();
    used += tier.store.used();
    tiers.push_back({{"path", printable(folder->path().native())},
                     {"capacity_bytes", folder->size()},
                     {"used_bytes", tier.store.used()},
                     {"level", tier.level},
                     {"read_seconds", tier.read_time ? Json(*tier.read_time / 1.0s) : Json()},
                     {"cpus", tier.cpus},
                     {"takes_writes", folder == &premises.cache},
                     {"lasts", tier.lasts}});
  }
  const uint64_t home = node.chunks.bytes(Use::kHome);
  const uint64_t copies = node.chunks.bytes(Use::kCopy);
  return {{"path", printable(premises.first_cache().path().native())},
          {"capacity_bytes", capacity},
          {"home_bytes", home},
          {"copy_bytes", copies},
          {"partner_bytes", node.buffer.partner_bytes()},
          {"written_bytes", used - std::min(used, home + copies + node.buffer.partner_bytes())},
          {"tiers", tiers}};
}

Json report_sources(const Node& node, const MountOptions& options) {
  const SourceChoice& choice = node.fetcher.choice();
  Json peers = Json::array();
  for (const auto& [rank, figures] : choice.peers()) {
    Json peer{{"rank", raw(rank)},
              {"small", report_latency(figures.small)},
              {"bulk", report_latency(figures.bulk)}};
    if (!peer["small"].is_null())
      peer["small"]["avoided"] = choice.prefers_store(figures.small, choice.store().small);
    if (!peer["bulk"].is_null())
      peer["bulk"]["avoided"] = choice.prefers_store(figures.bulk, choice.store().bulk);
    peers.push_back(std::move(peer));
  }
  return {{"mode", options.read_source},
          {"backing",
           {{"small", report_latency(choice.store().small)}, {"bulk", report_latency(choice.store().bulk)}}},
          {"peers", peers},
          {"diverted_bytes", node.fetcher.diverted_bytes()},
          {"hedged_bytes", choice.hedged_bytes()},
          {"peer_requests", node.fetcher.peer_requests()},
          {"served_bytes", node.chunk_server.served_bytes()}};
}

Json report_plan(Node& node) {
  const auto progress = node.planner.progress();
  if (!progress) return {};
  return {{"files", progress->files},
          {"weighted", progress->weighted},
          {"reached", progress->reached},
          {"read", node.chunks.with_plan([](const ReadPlan& plan) { return plan.reads(); })},
          {"missing", progress->misses.count},
          {"first_missing", progress->misses.count > 0 ? Json(progress->misses.first) : Json()}};
}

}  // namespace cistern
