#include "daemon/telemetry/stats_sampler.hpp"

#include "daemon/ipc/channel.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {

StatsSampler::StatsSampler(Node& node, StatusReporter& status) : node_(node), status_(status) {
  node.peers.rpc.serve(this, &StatsSampler::on_ask);
}

Timeline::Sample StatsSampler::sample() const {
  // The clock may be set back.
  const double last = timeline_.samples().empty() ? 0 : timeline_.samples().back().at;
  return {std::max(last, seconds_now()),
          {node_.vfs.reader.local_bytes(), node_.cache.fetcher.stats().peer_bytes,
           node_.cache.fetcher.stats().backing_bytes}};
}

Task<> StatsSampler::run() {
  do {
    timeline_.add(sample());
    co_await node_.loop.sleep(timeline_.interval());
  } while (node_.settings.records);
}

BySource<ReadTimes> StatsSampler::read_times() const {
  const std::array<const TimeHistogram*, kSources.size()> histograms{
      &node_.vfs.reader.local_times(), &node_.cache.fetcher.stats().peer_times,
      &node_.cache.fetcher.stats().backing_times};
  BySource<ReadTimes> times;
  for (size_t source = 0; source < kSources.size(); ++source) {
    ReadTimes& own = times.at(source);
    for (size_t bucket = 0; bucket < TimeHistogram::kBuckets; ++bucket)
      own.buckets.push_back(histograms.at(source)->count(bucket));
    own.seconds = in_seconds(histograms.at(source)->sum());
  }
  return times;
}

Task<NodeRecord> StatsSampler::own() {
  NodeRecord record;
  record.status = co_await status_.own();
  record.version = CISTERN_VERSION;
  record.job = node_.cluster.epoch().job();
  record.nodes = node_.cluster.epoch().config().nodes();
  std::vector<Timeline::Sample> samples = timeline_.samples();
  samples.push_back(sample());
  for (const Timeline::Sample& one : samples) {
    record.timeline.at.push_back(one.at);
    for (size_t source = 0; source < kSources.size(); ++source)
      record.timeline.bytes.at(source).push_back(one.bytes.at(source));
  }
  record.read_times = read_times();
  record.checkpoints = report_checkpoints(node_.sequencer.checkpoints());
  co_return record;
}

Async<Bytes> StatsSampler::on_ask(const ReportRecord& /*request*/) {
  co_return Bytes::from(to_line(co_await own()));
}

Task<std::map<Rank, std::string>> StatsSampler::of_members() {
  std::map<Rank, std::string> records;
  records[node_.cluster.self()] = to_line(co_await own());
  const ReportRecord request;
  co_await node_.cluster.on_each(node_.cluster.ranks(), [&](Rank rank) -> Task<> {
    if (rank == node_.cluster.self()) co_return;
    const auto bytes = co_await node_.cluster.call<Bytes>(rank, request, 5s);
    if (bytes) records[rank] = bytes->view;
  });
  co_return records;
}

}  // namespace cistern::daemon
