#include "daemon/status.hpp"

namespace cistern {

Task<Json> report_status(Node& node, const Premises& premises) {
  const AwaitDrain only_report;
  const auto asked = co_await node.cluster.call_sequencer<DrainState>(only_report, 1s);
  const DrainState job = asked.value_or(DrainState());
  const std::string error = asked ? job.error() : asked.error().text();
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
  status["address"] = node.transport->address();
  status["transport"] = node.transport->lanes();
  status["passthrough"] = node.mount->has_passthrough();
  status["passthrough_reason"] = node.mount->read_path();
  status["read_bytes"]["local"] = node.reader.local_bytes();
  status["read_bytes"]["peer"] = node.fetcher.peer_bytes();
  status["read_bytes"]["backing"] = node.fetcher.backing_bytes();
  status["read_bytes_note"] = "reads that the kernel answers alone are not counted";
  Json& cache = status["cache"];
  cache["path"] = printable(premises.cache.path().native());
  cache["capacity_bytes"] = premises.cache.size();
  cache["home_bytes"] = home;
  cache["copy_bytes"] = copies;
  cache["written_bytes"] = std::max(node.store.used(), home + copies) - home - copies;
  Json& drain = status["drain"];
  drain["pending_bytes"] = node.buffer.undrained_bytes();
  drain["job_pending_bytes"] = job.pending_bytes();
  drain["pending_records"] = job.pending_records();
  drain["error"] = error.empty() ? Json() : Json(error);
  status["log"] = printable(premises.cache.log().native());
  co_return status;
}

Json report_whereabouts(const Whereabouts& found) {
  Json where;
  where["state"] = found.undrained ? "buffered" : "drained";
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
