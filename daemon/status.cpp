#include "daemon/status.hpp"

namespace cistern {

Task<Json> report_status(Node& node, const Premises& premises, const Mount& mount) {
  AwaitDrain only_report;
  only_report.set_origin(raw(node.cluster.self()));
  const Epoch& epoch = node.cluster.epoch();
  const auto asked = co_await node.cluster.call<DrainState>(Rank{epoch.sequencer()}, only_report, 1s);
  const DrainState job = asked.value_or(DrainState());
  const Result<>& prospects = node.succession.prospects();
  const auto obstacle = node.succession.obstacle();
  const std::string error = !prospects ? prospects.error().text()
                            : obstacle ? "the members can't change: " + obstacle->text()
                            : asked
                                ? job.error()
                                : fmt::format("rank {}, the sequencer, is out of reach", epoch.sequencer());
  const uint64_t home = node.chunks.bytes(Use::kHome);
  const uint64_t copies = node.chunks.bytes(Use::kCopy);

  Json status;
  status["pid"] = ::getpid();
  status["version"] = CISTERN_VERSION;
  status["mount_point"] = printable(premises.mount_point.native());
  status["backing"] = printable(premises.backing_path.native());
  status["rank"] = raw(node.cluster.self());
  status["members"] = node.cluster.epoch().members_size();
  status["sequencer"] = node.cluster.epoch().sequencer();
  status["follower"] = epoch.has_follower() ? Json(epoch.follower()) : Json();
  status["epoch"] = epoch.number();
  status["in_touch"] = node.cluster.has_lease();
  std::set<uint32_t> lost_ranks;
  for (const Member& lost : epoch.lost()) {
    if (find_member(epoch, Rank{lost.rank()}) == nullptr) lost_ranks.insert(lost.rank());
  }
  status["lost_ranks"] = lost_ranks;
  status["address"] = node.transport->address();
  status["transport"] = node.transport->lanes();
  status["passthrough"] = mount.has_passthrough();
  status["passthrough_reason"] = mount.read_path();
  status["read_bytes"]["local"] = node.reader.local_bytes();
  status["read_bytes"]["peer"] = node.fetcher.peer_bytes();
  status["read_bytes"]["backing"] = node.fetcher.backing_bytes();
  status["read_bytes_note"] = "reads that the kernel answers alone are not counted";
  Json& cache = status["cache"];
  cache["path"] = printable(premises.cache.path().native());
  cache["capacity_bytes"] = premises.cache.size();
  cache["home_bytes"] = home;
  cache["copy_bytes"] = copies;
  const uint64_t for_others = node.buffer.partner_bytes();
  cache["partner_bytes"] = for_others;
  cache["written_bytes"] =
      std::max(node.store.used(), home + copies + for_others) - home - copies - for_others;
  Json& drain = status["drain"];
  drain["pending_bytes"] = node.buffer.undrained_bytes();
  drain["job_pending_bytes"] = job.pending_bytes();
  drain["pending_records"] = job.pending_records();
  const bool wants_copies = epoch.charter().copies() > 1;
  drain["copies"] = epoch.charter().copies();
  drain["unprotected_bytes"] = !wants_copies ? 0
                               : asked       ? job.own_unprotected_bytes() + node.buffer.unjournaled_bytes()
                                             : node.buffer.undrained_bytes();
  drain["job_unprotected_bytes"] = job.unprotected_bytes();
  drain["lost"] = std::vector<std::string>(job.lost().begin(), job.lost().end());
  drain["error"] = error.empty() ? Json() : Json(error);
  status["log"] = printable(premises.cache.log().native());
  co_return status;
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
  for (const auto& [rank, held] : found.nodes) {
    where["nodes"].push_back({{"rank", raw(rank)},
                              {"tier", 0},
                              {"written_bytes", held.written_bytes()},
                              {"cached_bytes", held.cached_bytes()}});
  }
  return where;
}

}  // namespace cistern
