#include "daemon/status.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "daemon/cache_status.hpp"
#include "daemon/control/times.hpp"

namespace cistern {

namespace {

Json number_if(bool is_known, double number) { return is_known ? Json(number) : Json(); }
double to_moment(FileTime time) { return static_cast<double>(time) / 1e9; }

Json report_pacing(const Pacing& pacing, const MountOptions& options) {
  static constexpr std::array kHastes{"", "no_period", "one_copy", "short_of_space", "waited_for", "ending"};
  const bool is_known = pacing.streams() > 0;
  const Json haste = kHastes.at(static_cast<size_t>(pacing.haste()) % kHastes.size());
  return {
      {"paced", is_known && pacing.haste() == Pacing::NONE},
      {"unpaced_because", pacing.haste() == Pacing::NONE ? Json() : haste},
      {"allowed_bytes_per_second", number_if(pacing.has_allowed_rate(), std::round(pacing.allowed_rate()))},
      {"limit_bytes_per_second", number_if(is_known ? pacing.has_limit() : options.drain_limit.has_value(),
                                           is_known ? pacing.limit() : options.drain_limit.value_or(0))},
      {"overlap_target", is_known ? pacing.overlap() : options.drain_overlap},
      {"streams", is_known ? Json(pacing.streams()) : Json()}};
}

Json report_overflow(const Overflow& overflow) {
  const auto speed = [&](OverflowChoice::Place place) {
    const auto known = overflow.choice().speed(place, Clock::now());
    return number_if(known.has_value(), std::round(known.value_or(0)));
  };
  return {{"peer_bytes", overflow.peer_bytes()},
          {"backing_bytes", overflow.store_bytes()},
          {"peer_bytes_per_second", speed(OverflowChoice::Place::kPeers)},
          {"backing_bytes_per_second", speed(OverflowChoice::Place::kStore)}};
}

Json report_traffic(const Traffic& traffic) {
  Json bytes = Json::object();
  for (const auto& [name, counts] : traffic.by_transport)
    bytes[name] = {{"sent", counts.sent}, {"received", counts.received}};
  return {
      {"transport",
       bytes.empty() ? "self" : fmt::format("{}", fmt::join(std::views::keys(traffic.by_transport), "+"))},
      {"transport_bytes", bytes},
      {"rdma_copied_bytes", traffic.copied_bytes}};
}

Json report_alerts(const Alerts& alerts) {
  static constexpr std::array kKinds{"rdma", "transfer", "copy", "drain", "conflict"};
  Json all = Json::array();
  for (const auto& [kind, alert] : alerts.standing())
    all.push_back(
        {{"kind", kKinds.at(std::to_underlying(kind))}, {"count", alert.count}, {"text", alert.text}});
  return all;
}

}  // namespace

StatusReporter::StatusReporter(Node& node, const Premises& premises, const MountOptions& options,
                               const Mount& mount, Address metrics)
    : node_(node), premises_(premises), options_(options), mount_(mount), metrics_(std::move(metrics)) {
  node.rpc.serve(this, &StatusReporter::on_report);
}

Task<Json> StatusReporter::own() {
  AwaitDrain only_report;
  only_report.set_origin(raw(node_.cluster.self()));
  const Epoch& epoch = node_.cluster.epoch();
  const auto asked = co_await node_.cluster.call<DrainState>(Rank{epoch.sequencer()}, only_report, 1s);
  const DrainState job = asked.value_or(DrainState());
  const Result<>& prospects = node_.succession.prospects();
  const auto obstacle = node_.succession.obstacle();
  const std::string error = !prospects ? prospects.error().text()
                            : obstacle ? "the members can't change: " + obstacle->text()
                            : asked
                                ? job.error()
                                : fmt::format("rank {}, the sequencer, is out of reach", epoch.sequencer());

  Json status;
  status["pid"] = ::getpid();
  status["version"] = CISTERN_VERSION;
  status["mount_point"] = printable(premises_.mount_point.native());
  status["backing"] = printable(premises_.backing_path.native());
  status["job"] = printable(options_.job);
  status["job_dir"] = printable(premises_.job_directory.native());
  status["host"] = printable(premises_.self.host());
  status["ending"] = node_.endgame.is_on();
  status["rank"] = raw(node_.cluster.self());
  status["members"] = node_.cluster.epoch().members_size();
  status["sequencer"] = node_.cluster.epoch().sequencer();
  status["follower"] = epoch.has_follower() ? Json(epoch.follower()) : Json();
  status["epoch"] = epoch.number();
  status["in_touch"] = node_.cluster.has_lease();
  std::set<uint32_t> lost_ranks;
  for (const Member& lost : epoch.lost()) {
    if (find_member(epoch, Rank{lost.rank()}) == nullptr) lost_ranks.insert(lost.rank());
  }
  status["lost_ranks"] = lost_ranks;
  status["address"] = node_.transport->address();
  status.update(report_traffic(node_.transport->traffic()));
  status["alerts"] = report_alerts(*node_.alerts);
  status["control_messages"]["sent"] = node_.rpc.control_messages().sent;
  status["control_messages"]["received"] = node_.rpc.control_messages().received;
  status["passthrough"] = mount_.has_passthrough();
  status["passthrough_reason"] = mount_.read_path();
  status["read_bytes"]["local"] = node_.reader.local_bytes();
  status["read_bytes"]["peer"] = node_.fetcher.peer_bytes();
  status["read_bytes"]["backing"] = node_.fetcher.backing_bytes();
  status["read_bytes_note"] = "reads that the kernel answers alone are not counted";
  status["sources"] = report_sources(node_, options_);
  status["cache"] = report_cache(node_, premises_);
  status["plan"] = report_plan(node_);
  Json& drain = status["drain"] = report_drain(job);
  if (!asked) drain["activity"] = drain["complete_until"] = Json();
  drain["pending_bytes"] = node_.buffer.undrained_bytes();
  drain["job_pending_bytes"] = job.pending_bytes();

  const bool wants_copies = epoch.charter().copies() > 1;
  drain["copies"] = epoch.charter().copies();
  drain["unprotected_bytes"] = !wants_copies ? 0
                               : asked       ? job.own_unprotected_bytes() + node_.buffer.unjournaled_bytes()
                                             : node_.buffer.undrained_bytes();
  drain["job_unprotected_bytes"] = job.unprotected_bytes();
  drain["lost"] = std::vector<std::string>(job.lost().begin(), job.lost().end());
  drain["error"] = error.empty() ? Json() : Json(error);
  drain.update(report_pacing(job.pacing(), options_));
  status["checkpoints"] = report_checkpoints(job.pacing());
  status["overflow"] = report_overflow(node_.overflow);
  status["metrics"] = metrics_.empty() ? Json() : Json(metrics_);
  status["log"] = printable(premises_.first_cache().log().native());
  co_return status;
}

Async<Bytes> StatusReporter::on_report(const ReportStatus& /*request*/) {
  co_return Bytes::from(to_line(co_await own()));
}

Task<std::vector<Json>> StatusReporter::all() {
  std::map<Rank, Json> answers{{node_.cluster.self(), co_await own()}};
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

Json report_drain(const DrainState& state) {
  static constexpr std::array kActivities{"idle", "uploading", "publishing", "awaiting_pause",
                                          "awaiting_close"};
  Json drain;
  drain["pending_bytes"] = state.pending_bytes();
  drain["pending_records"] = state.pending_records();
  drain["bytes_to_upload"] = state.bytes_to_upload();
  drain["bytes_per_second"] =
      state.has_bytes_per_second() ? Json(static_cast<uint64_t>(state.bytes_per_second())) : Json();
  drain["seconds_left"] = state.has_seconds_left() ? Json(state.seconds_left()) : Json();
  drain["activity"] = kActivities.at(static_cast<size_t>(state.activity()) % kActivities.size());
  drain["complete_until"] = state.has_complete_until() ? to_moment(state.complete_until()) : seconds_now();
  drain["paths"] = state.paths();
  drain["first_paths"] = std::vector<std::string>(state.first_paths().begin(), state.first_paths().end());
  drain["error"] = state.error().empty() ? Json() : Json(state.error());
  return drain;
}

Json report_progress(const DrainState& state) {
  Json line;
  line["progress"]["drain"] = report_drain(state);
  // That ends the wait, and is said then.
  if (state.lasting()) line["progress"]["drain"]["error"] = Json();
  return line;
}

Json report_checkpoints(const Pacing& pacing) {
  Json latest = Json::array();
  for (const Pacing::Item& item : pacing.checkpoints()) {
    latest.push_back({{"number", item.number()},
                      {"name", item.name()},
                      {"files", item.files()},
                      {"bytes", item.bytes()},
                      {"began_at", to_moment(item.began())},
                      {"stall_seconds", item.stall_seconds()},
                      {"uploaded", item.is_uploaded()},
                      {"drain_seconds", number_if(item.has_drain_seconds(), item.drain_seconds())},
                      {"overlap", number_if(item.has_overlap(), item.overlap())},
                      {"late", item.is_late()},
                      {"published_at", number_if(item.has_published(), to_moment(item.published()))}});
  }
  const bool is_periodic = pacing.has_period_seconds();
  return {{"period_seconds", number_if(is_periodic, pacing.period_seconds())},
          {"confidence", number_if(is_periodic, pacing.confidence())},
          {"next_at", number_if(is_periodic, to_moment(pacing.next_burst()))},
          {"last_period_seconds", number_if(pacing.has_last_period_seconds(), pacing.last_period_seconds())},
          {"behind", pacing.is_behind()},
          {"count", pacing.count()},
          {"latest", latest}};
}

Json report_whereabouts(const Whereabouts& found) {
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

}  // namespace cistern
