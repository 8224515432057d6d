#include <fmt/ranges.h>

#include <algorithm>

#include "daemon/doctor/doctor_checks.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/startup/network.hpp"
#include "daemon/startup/preflight.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/startup/roll_call.hpp"
#include "daemon/text/sizes.hpp"
#include "meta/cluster/bootstrap.hpp"
#include "transport/async/thread_pool.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern::daemon {
namespace {

constexpr Duration kMeasuringTime = 500ms;
constexpr size_t kTransfersAtOnce = 4;
constexpr uint32_t kMaxNodesForAllPairs = 32;

void run_to_end(Loop& loop, std::function<Task<>()> work) {
  loop.spawn([&]() -> Task<> {
    co_await work();
    loop.stop();
  });
  loop.run();
}

// A transport as a daemon has it.
struct Station {
  BufferPool buffers{Tuning().buffers()};
  Loop loop;
  Alerts alerts{loop};
  std::unique_ptr<Transport> transport;

  Station() = default;
  Station(const Station&) = delete;
  ~Station() { loop.abandon(); }

  bool listen(Secret secret, const MountOptions& options, FindingList& findings) {
    auto listening = listen_as_asked(loop, buffers, alerts, std::move(secret), options, 0);
    if (!listening) findings.add("network", Finding::PROBLEM, listening.error());
    if (listening) transport = std::move(*listening);
    return listening.has_value();
  }

  // Says what works, and why it is not RDMA if the node has that.
  Finding& report(const std::string& text, const Address& peer, FindingList& findings) const {
    const std::string lane = transport->lane_to(peer);
    const auto standing = alerts.standing();
    const auto address = SocketAddress::parse(peer);
    const bool is_local = address && address->is_loopback();
    if (standing.contains(Alerts::Kind::kRdma)) {
      findings.add("rdma", Finding::NOTE, Error{EIO, standing.at(Alerts::Kind::kRdma).text});
    } else if (const auto ports = ucx::find_rdma_ports();
               !ports.empty() && !ucx::is_rdma(lane) && !is_local) {
      findings.add("rdma", Finding::NOTE, fmt::format("TCP is used, and not {}", fmt::join(ports, ", ")),
                   "allow RDMA on all nodes in UCX_NET_DEVICES and UCX_TLS, and install rdma-core; on EFA "
                   "only TCP works");
    }
    const std::string all = fmt::format("{} over {}, with UCX {}", text, lane, ucx::version());
    if (!ucx::version().starts_with("1.13.")) return findings.fine("network", all);
    return findings.add("network", Finding::NOTE, all + ", which aborts on garbage sent to its port",
                        "keep port scanners off the nodes, or build with the conda-forge toolchain");
  }
};

// One node's part in checking a job. The nodes meet as a real job's do, so that it fails where that would.
class JobCheck {
 public:
  JobCheck(Station& station, JobDirectory& directory, const MountOptions& options, const JobConfig& config,
           FindingList& findings)
      : station_(station),
        directory_(directory),
        options_(options),
        findings_(findings),
        threads_(station.loop, 1),
        rpc_(*station.transport),
        cluster_(station.loop, rpc_, station.alerts, this_node(options), options.peer_timeout()),
        rejoiner_(cluster_, directory, threads_, config),
        bootstrap_(cluster_, directory, threads_, rejoiner_),
        changed_(station.loop) {
    rpc_.serve(this, &JobCheck::on_probe);
    rpc_.serve(this, &JobCheck::on_findings);
  }

  ~JobCheck() {
    threads_.join();
    station_.loop.abandon();
  }

  Task<std::optional<Diagnosis>> run() {
    std::optional<Diagnosis> diagnosis;
    const auto met = co_await bootstrap_.attend({}, options_.meet_timeout(), never_);
    if (met) {
      co_await probe_peers();
      findings_.set_rank(options_.rank);
      if (options_.rank == 0) co_await gather();
      if (options_.rank != 0) diagnosis = co_await hand_in();
    } else {
      findings_.add("network", Finding::PROBLEM, met.error());
      findings_.set_rank(options_.rank);
    }
    co_await station_.transport->close();
    co_return diagnosis;
  }

 private:
  static Member this_node(const MountOptions& options) {
    Member self = this_machine();
    self.set_rank(options.rank);
    self.set_cache(random_number());
    return self;
  }

  [[nodiscard]] Rank rank_after(uint32_t steps) const {
    return Rank{(options_.rank + steps) % options_.nodes};
  }

  Async<Bytes> probe(Rank peer, uint32_t size) {
    Probe request;
    request.set_size(size);
    co_return co_await cluster_.call<Bytes>(peer, request, options_.peer_timeout());
  }

  Async<double> measure(Rank peer) {
    const Instant began = Clock::now();
    uint64_t bytes = 0;
    CO_TRY(co_await for_each_concurrently(station_.loop, kTransfersAtOnce, kTransfersAtOnce,
                                          [&](size_t) -> Async<> {
                                            do {
                                              CO_LET(const Bytes sent, co_await probe(peer, kBulkSize));
                                              bytes += sent.size();
                                            } while (Clock::now() < began + kMeasuringTime);
                                            co_return Result<>{};
                                          }));
    co_return static_cast<double>(bytes) / in_seconds(Clock::now() - began);
  }

  void note_unreachable(Rank peer, const Error& error) {
    findings_.add("network", Finding::PROBLEM,
                  fmt::format("no bytes come from rank {} on {}: {}", raw(peer),
                              printable(cluster_.member(peer)->host()), error.text()),
                  "name a network that all nodes share with --listen, or open the firewall between them");
  }

  // In a large job, those at doubling distances.
  Task<> probe_peers() {
    std::vector<Rank> peers;
    for (uint32_t steps = 1; steps<options_.nodes; steps += options_.nodes> kMaxNodesForAllPairs ? steps : 1)
      peers.push_back(rank_after(steps));
    std::set<Rank> reached;
    co_await cluster_.on_each(peers, [&](Rank peer) -> Task<> {
      const auto answer = co_await probe(peer, 0);
      if (answer) reached.insert(peer);
      if (!answer) note_unreachable(peer, answer.error());
    });
    const Rank next = rank_after(1);
    if (!reached.contains(next)) co_return;
    const auto speed = co_await measure(next);
    if (!speed) co_return note_unreachable(next, speed.error());
    const Address& address = cluster_.member(next)->address();
    Finding& finding = station_.report(
        fmt::format("reaches {} of {} nodes tried, and reads {}/s from rank {}", reached.size(), peers.size(),
                    format_size(static_cast<uint64_t>(*speed)), raw(next)),
        address, findings_);
    finding.set_transport(ucx::transport_of(station_.transport->lane_to(address)));
    finding.set_bytes_per_second(*speed);
    if (reached.size() < peers.size()) finding.set_level(Finding::NOTE);
  }

  Task<std::optional<Diagnosis>> hand_in() {
    const auto diagnosis =
        co_await cluster_.call<Diagnosis>(Rank{0}, findings_.all(), 2 * cluster_.failover_timeout());
    if (!diagnosis) note_unreachable(Rank{0}, diagnosis.error());
    co_return diagnosis ? std::optional(*diagnosis) : std::nullopt;
  }

  Task<> gather() {
    co_await changed_.wait_until([this] { return handed_in_.size() + 1 == options_.nodes; },
                                 cluster_.failover_timeout());
    for (const Rank rank : cluster_.ranks()) {
      if (handed_in_.contains(rank)) findings_.merge(handed_in_.at(rank));
      if (!handed_in_.contains(rank) && rank != Rank{0})
        note_unreachable(rank, {ETIMEDOUT, "it has sent no findings"});
    }
    co_await threads_.run([this] { directory_.remove(); });
    is_over_ = true;
    changed_.notify_all();
  }

  Async<Bytes> on_probe(const Probe& request) {
    if (request.size() > kBulkSize) co_return fail(EPROTO);
    if (filler_.size() == 0) {
      const MutableBuffer space = station_.buffers.take(kBulkSize);
      std::ranges::fill(space.span, 'x');
      filler_ = space.first(kBulkSize);
    }
    co_return Bytes{filler_.owner, filler_.view.substr(0, request.size())};
  }

  // The answer waits for all, so that no node goes while another still measures it.
  Async<Diagnosis> on_findings(const Findings& findings) {
    const auto is_valid = [](const Finding& finding) { return Finding::Level_IsValid(finding.level()); };
    if (findings.items().empty() || !std::ranges::all_of(findings.items(), is_valid)) co_return fail(EPROTO);
    handed_in_[Rank{findings.items(0).rank()}] = findings;
    changed_.notify_all();
    co_await changed_.wait_until([this] { return is_over_; });
    Diagnosis diagnosis;
    diagnosis.set_has_problems(findings_.has_problems());
    co_return diagnosis;
  }

  Station& station_;
  JobDirectory& directory_;
  const MountOptions& options_;
  FindingList& findings_;
  ThreadPool threads_;
  Rpc rpc_;
  Cluster cluster_;
  Rejoiner rejoiner_;
  Bootstrap bootstrap_;
  AsyncCondVar changed_;
  Bytes filler_;
  std::map<Rank, Findings> handed_in_;
  const bool never_ = false;
  bool is_over_ = false;
};

Result<JobConfig> config_for_check(const MountOptions& options) {
  LET(const Backing backing, Backing::open(options.backing));
  JobConfig config;
  config.set_nodes(options.nodes);
  config.set_backing(backing.inode_number());
  return config;
}

}  // namespace

void check_own_network(MountOptions options, FindingList& findings) {
  // A job of one node would listen on loopback.
  options.nodes = 2;
  Station station;
  if (!station.listen(*Secret::from_bytes(random_bytes(Secret::kSize)), options, findings)) return;
  Transport& transport = *station.transport;
  transport.serve([](Method, Bytes request) -> Async<Bytes> { co_return request; });
  run_to_end(station.loop, [&]() -> Task<> {
    const auto echo = co_await transport.call(transport.address(), {}, {}, options.peer_timeout());
    if (echo) station.report("this node reaches itself", transport.address(), findings);
    if (!echo)
      findings.add("network", Finding::PROBLEM, echo.error().text(), "name another interface with --listen");
    co_await transport.close();
  });
  const SocketAddress own = *SocketAddress::parse(transport.address());
  if (own.is_loopback()) {
    findings.add("address", Finding::NOTE, fmt::format("other nodes can't reach this one at {}", own.host()),
                 "for a job of several nodes, name an interface with --listen, such as ib0 or eth0");
  } else {
    findings.fine("address", "other nodes reach this one at " + own.host());
  }
}

std::optional<Diagnosis> check_job(MountOptions options, FindingList& findings) {
  const auto path = options.job_dir.empty() ? usable_meeting_place(resolve_mount_point(options.backing)) /
                                                  (options.job + ".doctor")
                                            : std::filesystem::path(options.job_dir + ".doctor");
  const auto checked = [&]() -> Result<std::optional<Diagnosis>> {
    TRY(take_roll_call(options, path));
    LET(const JobConfig config, config_for_check(options));
    LET(JobDirectory directory, JobDirectory::open(path));
    LET(Secret secret, directory.secret());
    std::optional<Diagnosis> diagnosis;
    Station station;
    if (!station.listen(std::move(secret), options, findings)) {
      directory.remove_if_unused();
      return diagnosis;
    }
    JobCheck check(station, directory, options, config, findings);
    run_to_end(station.loop, [&]() -> Task<> { diagnosis = co_await check.run(); });
    return diagnosis;
  }();
  if (!checked) findings.add("meeting", Finding::PROBLEM, checked.error());
  return checked.value_or(std::nullopt);
}

}  // namespace cistern::daemon
