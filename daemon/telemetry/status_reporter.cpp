#include "daemon/telemetry/status_reporter.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "daemon/ipc/channel.hpp"
#include "daemon/telemetry/cache_status.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {

namespace {

template <class T>
std::optional<T> known_if(bool is_known, T value) {
  return is_known ? std::optional(std::move(value)) : std::nullopt;
}
double to_moment(FileTime time) { return static_cast<double>(time) / 1e9; }

void add_pacing(NodeDrain& drain, const Pacing& pacing, const MountOptions& options) {
  static constexpr std::array kHastes{"", "no_period", "one_copy", "short_of_space", "waited_for", "ending"};
  const bool is_known = pacing.streams() > 0;
  drain.paced = is_known && pacing.haste() == Pacing::NONE;
  if (pacing.haste() != Pacing::NONE)
    drain.unpaced_because = kHastes.at(static_cast<size_t>(pacing.haste()) % kHastes.size());
  drain.allowed_bytes_per_second = known_if(pacing.has_allowed_rate(), std::round(pacing.allowed_rate()));
  drain.limit_bytes_per_second =
      is_known ? known_if(pacing.has_limit(), pacing.limit()) : options.drain_limit;
  drain.overlap_target = is_known ? pacing.overlap() : options.drain_overlap;
  drain.streams = known_if(is_known, pacing.streams());
  drain.awaits_turn = pacing.awaits_turn();
}

OverflowStatus report_overflow(const Overflow& overflow) {
  const auto speed = [&](OverflowChoice::Destination place) {
    const auto known = overflow.choice().speed(place, Clock::now());
    return known_if(known.has_value(), std::round(known.value_or(0)));
  };
  return {overflow.peer_bytes(), overflow.store_bytes(), speed(OverflowChoice::Destination::kPeers),
          speed(OverflowChoice::Destination::kStore)};
}

std::vector<AlertStatus> report_alerts(const Alerts& alerts) {
  static constexpr std::array kKinds{"rdma",    "transfer",      "copy", "drain",       "conflict",
                                     "restart", "killed_writer", "link", "coordination"};
  std::vector<AlertStatus> all;
  for (const auto& [kind, alert] : alerts.standing())
    all.push_back({kKinds.at(std::to_underlying(kind)), alert.count, alert.text});
  return all;
}

}  // namespace

StatusReporter::StatusReporter(Node& node, const NodeEnvironment& environment, const MountOptions& options,
                               const Mount& mount, const HostSharing& sharing, uint64_t restarts,
                               Address metrics)
    : node_(node),
      environment_(environment),
      options_(options),
      mount_(mount),
      sharing_(sharing),
      restarts_(restarts),
      metrics_(std::move(metrics)) {
  node.peers.rpc.serve(this, &StatusReporter::on_report);
}

Task<NodeStatus> StatusReporter::own() {
  AwaitDrain only_report;
  only_report.set_origin(raw(node_.cluster.self()));
  const Epoch& epoch = node_.cluster.epoch();
  const auto asked = co_await node_.cluster.call<DrainStatus>(Rank{epoch.sequencer()}, only_report, 1s);
  const DrainStatus job = asked.value_or(DrainStatus());
  const Result<>& can_rejoin = node_.peers.membership.can_rejoin();
  const auto obstacle = node_.peers.membership.obstacle();
  const std::string error = !can_rejoin ? can_rejoin.error().text()
                            : obstacle  ? "the members can't change: " + obstacle->text()
                            : asked
                                ? job.error()
                                : fmt::format("rank {}, the sequencer, is out of reach", epoch.sequencer());

  NodeStatus status;
  status.pid = ::getpid();
  status.restarts = restarts_;
  status.failure_domain = known_if(!options_.failure_domain.empty(), printable(options_.failure_domain));
  status.version = CISTERN_VERSION;
  status.mount_point = printable(environment_.mount_point.native());
  status.backing = printable(environment_.backing_path.native());
  status.job = printable(options_.job);
  status.job_dir = printable(environment_.job_directory.native());
  status.host = printable(environment_.self.host());
  status.ending = node_.writes.preemption.is_on();
  status.rank = raw(node_.cluster.self());
  status.members = node_.cluster.epoch().members_size();
  status.sequencer = node_.cluster.epoch().sequencer();
  status.follower = known_if(epoch.has_follower(), epoch.follower());
  status.epoch = epoch.number();
  status.in_touch = node_.cluster.has_lease();

  for (const Member& lost : epoch.lost()) {
    if (find_member(epoch, Rank{lost.rank()}) == nullptr) status.lost_ranks.insert(lost.rank());
  }

  status.address = node_.peers.transport->address();
  const Traffic traffic = node_.peers.transport->traffic();
  for (const auto& [name, counts] : traffic.by_transport)
    status.transport_bytes[name] = {counts.sent, counts.received};
  status.transport = traffic.by_transport.empty()
                         ? "self"
                         : fmt::format("{}", fmt::join(std::views::keys(traffic.by_transport), "+"));
  status.rdma_copied_bytes = traffic.copied_bytes;
  status.workers = node_.settings.tuning.workers;
  status.worker_bytes = traffic.on_workers_bytes;
  status.alerts = report_alerts(*node_.peers.alerts);
  status.control_messages.sent = node_.peers.rpc.control_messages().sent;
  status.control_messages.received = node_.peers.rpc.control_messages().received;
  status.read_only = options_.read_only || node_.settings.store.read_only;
  status.passthrough = mount_.has_passthrough();
  status.passthrough_reason = mount_.read_path();
  status.read_bytes.local = node_.vfs.reader.local_bytes();
  status.read_bytes.peer = node_.cache.fetcher.stats().peer_bytes;
  status.read_bytes.backing = node_.cache.fetcher.stats().backing_bytes;
  status.read_bytes_note = "reads that the kernel answers alone are not counted";
  status.asked_bytes = node_.vfs.reader.asked_bytes();
  status.neighbour_bytes = node_.cache.fetcher.neighbours().bytes();
  // What a home reads counts for the node that has asked for it.
  const uint64_t missed = status.read_bytes.backing + node_.cache.fetcher.missed_at_homes();
  status.hit_rate =
      hit_rate_of(status.asked_bytes, missed - std::min(missed, node_.cache.chunk_server.missed_bytes()));
  const SharedCounters::Totals bypassed = node_.vfs.whole_files.bypassed();
  status.bypass = {bypassed.read_bytes, bypassed.mapped_bytes};
  status.sources = report_sources(node_.cache, options_);
  status.cache = report_cache(node_.cache, node_.writes.buffer, environment_, sharing_);
  status.plan = report_plan(node_.prefetch.planner, node_.cache.chunks);
  NodeDrain& drain = status.drain = {report_drain(job)};
  if (!asked) drain.activity.reset();
  if (!asked) drain.complete_until.reset();
  drain.pending_bytes = node_.writes.buffer.undrained_bytes();
  drain.job_pending_bytes = job.pending_bytes();

  const bool wants_copies = epoch.config().copies() > 1;
  drain.copies = epoch.config().copies();
  drain.unprotected_bytes = !wants_copies ? 0
                            : asked ? job.own_unprotected_bytes() + node_.writes.buffer.unjournaled_bytes()
                                    : node_.writes.buffer.undrained_bytes();
  drain.job_unprotected_bytes = job.unprotected_bytes();
  drain.lost = std::vector<std::string>(job.lost().begin(), job.lost().end());
  drain.error = known_if(!error.empty(), error);
  add_pacing(drain, job.pacing(), options_);
  status.checkpoints = report_checkpoints(job.pacing());
  status.overflow = report_overflow(node_.writes.overflow);
  status.metrics = known_if(!metrics_.empty(), metrics_);
  status.log = printable(environment_.first_cache().log().native());
  co_return status;
}

Async<Bytes> StatusReporter::on_report(const ReportStatus& /*request*/) {
  co_return Bytes::from(to_line(co_await own()));
}

Task<std::vector<Json>> StatusReporter::all() {
  const Json here = co_await own();
  std::map<Rank, Json> answers;
  answers[node_.cluster.self()] = here;
  const ReportStatus request;
  co_await node_.cluster.on_each(node_.cluster.ranks(), [&](Rank rank) -> Task<> {
    if (answers.contains(rank)) co_return;
    const auto bytes = co_await node_.cluster.call<Bytes>(rank, request, 2s);
    Json status = bytes ? Json::parse(bytes->view, nullptr, false) : Json();
    if (!status.is_object())
      status = {{"rank", raw(rank)}, {"error", bytes ? "its answer is damaged" : bytes.error().text()}};
    answers[rank] = std::move(status);
  });
  std::vector<Json> in_order;
  in_order.reserve(answers.size());
  for (auto& [rank, status] : answers) in_order.push_back(std::move(status));
  co_return in_order;
}

JobDrain report_drain(const DrainStatus& state) {
  static constexpr std::array kActivities{"idle",           "uploading",      "publishing",
                                          "awaiting_pause", "awaiting_close", "awaiting_interval"};
  JobDrain drain;
  drain.pending_bytes = state.pending_bytes();
  drain.pending_records = state.pending_records();
  drain.bytes_to_upload = state.bytes_to_upload();
  drain.bytes_per_second =
      known_if(state.has_bytes_per_second(), static_cast<uint64_t>(state.bytes_per_second()));
  drain.seconds_left = known_if(state.has_seconds_left(), state.seconds_left());
  drain.activity = kActivities.at(static_cast<size_t>(state.activity()) % kActivities.size());
  drain.complete_until = state.has_complete_until() ? to_moment(state.complete_until()) : seconds_now();
  drain.seconds_at_risk = state.seconds_at_risk();
  drain.next_at = known_if(state.has_next_drain(), to_moment(state.next_drain()));
  drain.paths = state.paths();
  drain.first_paths = std::vector<std::string>(state.first_paths().begin(), state.first_paths().end());
  drain.error = known_if(!state.error().empty(), state.error());
  return drain;
}

Json report_progress(const DrainStatus& state) {
  JobDrain drain = report_drain(state);
  // That ends the wait, and is said then.
  if (state.lasting()) drain.error.reset();
  Json line;
  line["progress"]["drain"] = drain;
  return line;
}

CheckpointsStatus report_checkpoints(const Pacing& pacing) {
  std::vector<CheckpointStatus> latest;
  for (const Pacing::Item& item : pacing.checkpoints()) {
    latest.push_back({.number = item.number(),
                      .name = item.name(),
                      .files = item.files(),
                      .bytes = item.bytes(),
                      .began_at = to_moment(item.began()),
                      .stall_seconds = item.stall_seconds(),
                      .uploaded = item.is_uploaded(),
                      .drain_seconds = known_if(item.has_drain_seconds(), item.drain_seconds()),
                      .overlap = known_if(item.has_overlap(), item.overlap()),
                      .late = item.is_late(),
                      .published_at = known_if(item.has_published(), to_moment(item.published()))});
  }
  const bool is_periodic = pacing.has_period_seconds();
  return {.period_seconds = known_if(is_periodic, pacing.period_seconds()),
          .confidence = known_if(is_periodic, pacing.confidence()),
          .next_at = known_if(is_periodic, to_moment(pacing.next_burst())),
          .last_period_seconds = known_if(pacing.has_last_period_seconds(), pacing.last_period_seconds()),
          .behind = pacing.is_behind(),
          .count = pacing.count(),
          .latest = std::move(latest)};
}

Json report_location(const FileLocation& found) {
  Json where;
  where["state"] = !found.undrained    ? "drained"
                   : found.lost        ? "lost"
                   : found.unprotected ? "buffered"
                                       : "copied";
  where["files"] = found.files;
  where["bytes"] = found.bytes;
  where["nodes"] = Json::array();
  for (const auto& [place, held] : found.places) {
    where["nodes"].push_back({{"rank", raw(place.first)},
                              {"tier", place.second},
                              {"written_bytes", held.written},
                              {"cached_bytes", held.cached}});
  }
  return where;
}

}  // namespace cistern::daemon
