#include "daemon/telemetry/cache_status.hpp"

namespace cistern::daemon {
namespace {

std::optional<LatencyStatus> report_latency(const Latency& latency) {
  if (latency.samples() == 0) return std::nullopt;
  return LatencyStatus{in_seconds(latency.median()), in_seconds(latency.spread()), latency.samples()};
}

}  // namespace

CacheStatus report_cache(const CacheParts& cache, const Buffer& buffer, const NodeEnvironment& environment,
                         const HostSharing& sharing) {
  CacheStatus status{.path = printable(environment.first_cache().path().native()),
                     .home_bytes = cache.chunks.bytes(EvictionClass::kHome),
                     .copy_bytes = cache.chunks.bytes(EvictionClass::kCopy),
                     .partner_bytes = buffer.partner_bytes()};
  uint64_t used = 0;
  for (const CacheDirectory* const folder : environment.tiers()) {
    const Tier& tier = cache.tiers.at(status.tiers.size());
    const uint64_t share = sharing.share(status.tiers.size());
    status.capacity_bytes += share;
    used += tier.local_disk.used();
    status.tiers.push_back(
        {.path = printable(folder->path().native()),
         .capacity_bytes = share,
         .used_bytes = tier.local_disk.used(),
         .level = tier.level,
         .read_seconds = tier.read_time.transform(in_seconds),
         .cpus = tier.cpus,
         .takes_writes = std::ranges::count(buffer.disks().for_new(), &tier.local_disk) > 0,
         .lasts = tier.lasts});
  }
  status.written_bytes = used - std::min(used, status.home_bytes + status.copy_bytes + status.partner_bytes);
  return status;
}

SourcesStatus report_sources(const CacheParts& cache, const MountOptions& options) {
  const SourceSelector& choice = cache.fetcher.choice();
  SourcesStatus status{.mode = options.read_source,
                       .backing = {report_latency(choice.store().small), report_latency(choice.store().bulk)},
                       .diverted_bytes = cache.fetcher.stats().diverted_bytes,
                       .hedged_bytes = choice.hedged_bytes(),
                       .peer_requests = cache.fetcher.peer_requests(),
                       .served_bytes = cache.chunk_server.served_bytes()};
  const auto of_peer = [&](const Latency& peer, const Latency& store) {
    return report_latency(peer).transform([&](const LatencyStatus& figures) {
      return PeerLatency{figures, choice.prefers_store(peer, store)};
    });
  };
  for (const auto& [rank, figures] : choice.peers())
    status.peers.push_back({raw(rank), of_peer(figures.small, choice.store().small),
                            of_peer(figures.bulk, choice.store().bulk)});
  return status;
}

std::optional<PlanStatus> report_plan(const PlanPrefetcher& planner, ChunkIndex& chunks) {
  const auto progress = planner.progress();
  if (!progress) return std::nullopt;
  return PlanStatus{
      .files = progress->files,
      .weighted = progress->weighted,
      .reached = progress->reached,
      .read = chunks.with_plan([](const ReadPlan& plan) { return plan.reads(); }),
      .missing = progress->misses.count,
      .first_missing = progress->misses.count > 0 ? std::optional(progress->misses.first) : std::nullopt};
}

}  // namespace cistern::daemon
