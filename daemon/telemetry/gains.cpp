#include "daemon/telemetry/gains.hpp"

#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace {

constexpr Duration kTimeoutForTally = 2s;

std::string describe_spared(const Tally& job) {
  if (job.read_bytes() + job.store_bytes() + job.skipped_bytes() == 0)
    return "the store was spared nothing that Cistern knows of: the job read nothing from it";
  const uint64_t spared = job.read_bytes() - std::min(job.read_bytes(), job.store_bytes());
  // The daemon hears nothing of what the kernel reads by itself.
  return fmt::format(
      "the store was spared at least {} of reads{}: it sent {} for the {} that the job asked for",
      format_size(spared),
      job.skipped_bytes() == 0 ? "" : fmt::format(" and {} of writes", format_size(job.skipped_bytes())),
      format_size(job.store_bytes()), format_size(job.read_bytes()));
}

std::string describe_saving(const Tally& job) {
  if (job.checkpoints() == 0) return "the job saved no checkpoint of 1 MiB or more";
  return fmt::format("saving {} checkpoint{} ({}) took {}, and the drain {} more{}", job.checkpoints(),
                     job.checkpoints() == 1 ? "" : "s", format_size(job.saved_bytes()),
                     format_span(job.saving_seconds()), format_span(job.draining_seconds()),
                     job.is_estimate() ? "; estimated from the latest ones" : "");
}

}  // namespace

Gains::Gains(Node& node) : node_(node) {
  node.peers.rpc.serve(this, &Gains::on_report);
  node.peers.rpc.serve(this, &Gains::on_tally);
}

Tally Gains::own() const {
  Tally tally;
  tally.set_rank(raw(node_.cluster.self()));
  tally.set_read_bytes(node_.vfs.reader.asked_bytes() + node_.vfs.whole_files.bypassed().read_bytes);
  tally.set_store_bytes(node_.cache.fetcher.stats().backing_bytes);
  const Pacing pacing = node_.sequencer.checkpoints();
  tally.set_checkpoints(pacing.count());
  tally.set_is_estimate(std::cmp_less(pacing.checkpoints_size(), pacing.count()));
  for (const Pacing::Item& item : pacing.checkpoints()) {
    const double weight = static_cast<double>(pacing.count()) / pacing.checkpoints_size();
    tally.set_saved_bytes(tally.saved_bytes() +
                          static_cast<uint64_t>(weight * static_cast<double>(item.bytes())));
    if (item.is_uploaded() && !item.has_drain_seconds())
      tally.set_skipped_bytes(tally.skipped_bytes() + item.bytes());
    tally.set_saving_seconds(tally.saving_seconds() + weight * item.stall_seconds());
    tally.set_draining_seconds(tally.draining_seconds() + weight * item.drain_seconds());
  }
  return tally;
}

Async<Tally> Gains::on_report(const ReportTally& /*request*/) { co_return own(); }

Async<> Gains::on_tally(const Tally& tally) {
  tallies_[Rank{tally.rank()}] = tally;
  co_return Result<>{};
}

Task<std::string> Gains::conclude(std::string prefix) {
  Cluster& cluster = node_.cluster;
  if (cluster.self() != Rank{0}) {
    const Tally tally = own();
    if (cluster.is_member(Rank{0})) std::ignore = co_await cluster.call(Rank{0}, tally, kTimeoutForTally);
    co_return "";
  }
  const ReportTally request;
  co_await cluster.on_each(cluster.ranks(), [&](Rank rank) -> Task<> {
    if (tallies_.contains(rank)) co_return;
    const auto tally = co_await cluster.call<Tally>(rank, request, kTimeoutForTally);
    if (tally) tallies_[rank] = *tally;
  });
  Tally job;
  for (const auto& [rank, tally] : tallies_) {
    job.set_read_bytes(job.read_bytes() + tally.read_bytes());
    job.set_store_bytes(job.store_bytes() + tally.store_bytes());
    job.set_checkpoints(job.checkpoints() + tally.checkpoints());
    job.set_saved_bytes(job.saved_bytes() + tally.saved_bytes());
    job.set_skipped_bytes(job.skipped_bytes() + tally.skipped_bytes());
    job.set_saving_seconds(job.saving_seconds() + tally.saving_seconds());
    job.set_draining_seconds(job.draining_seconds() + tally.draining_seconds());
    job.set_is_estimate(job.is_estimate() || tally.is_estimate());
  }
  const size_t nodes = cluster.epoch().config().nodes();
  co_return fmt::format(
      "{}{}{}\n{}{}", prefix, describe_spared(job),
      tallies_.size() < nodes ? fmt::format(", on {} of its {} nodes", tallies_.size(), nodes) : "", prefix,
      describe_saving(job));
}

}  // namespace cistern::daemon
