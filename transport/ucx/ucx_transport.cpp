#include "transport/ucx/ucx_transport.hpp"

#include <spdlog/spdlog.h>

#include <array>
#include <map>
#include <optional>

#include "transport/async/waiting.hpp"
#include "transport/bytes/checksum.hpp"
#include "transport/rpc/parallel_transport.hpp"
#include "transport/ucx/log.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern::transport {
namespace {

using ucx::Endpoint;
using ucx::Header;

constexpr uint32_t kProtocolVersion = 3;
constexpr size_t kNonceSize = 32;
constexpr size_t kLargestHandshake = 256;
enum Kind : uint32_t { kHello, kProof, kRequest, kReply };

struct Call {
  std::shared_ptr<Loop::WakeableTimer> answered;
  std::optional<Result<Bytes>> reply;
};

// Requests go from the end that connected to the end that accepted.
struct Connection {
  ucx::Worker& worker;
  Endpoint endpoint;
  Address peer;  // empty if accepted
  AsyncCondVar settled;
  Instant opened = Clock::now();
  ucx::Lanes lanes;
  // Where its small and its bulk messages are counted, once it is trusted.
  std::array<Traffic::Counts*, 2> counts{};
  bool trusted = false;
  std::optional<Error> failure;
  std::string nonces;
  std::map<uint64_t, std::shared_ptr<Call>> calls;
};
using ConnectionPtr = std::shared_ptr<Connection>;

class UcxTransport final : public Transport, ucx::WorkerEvents {
 public:
  UcxTransport(Loop& loop, Alerts& alerts, Secret secret, Duration connect_timeout)
      : loop_(loop), alerts_(alerts), secret_(std::move(secret)), connect_timeout_(connect_timeout) {}

  // A data worker is told whether to use RDMA, as the control loop's transport has found.
  Result<> listen(BufferPool& pool, const UcxOptions& options, std::optional<bool> with_rdma = {}) {
    LET(const ListenPoint point, find_listen_point(options.address));
    const auto site = ucx::SiteChoice::from_environment();
    const auto start = [&](const std::set<std::string>& ports) {
      return ucx::Worker::create(loop_, pool, ucx::choose_settings(point, ports, site, options.nodes), *this);
    };
    const auto ports = ucx::allowed_ports(ucx::find_rdma_ports(), site);
    if (!ports.empty() && !options.address.is_loopback() && with_rdma.value_or(true)) {
      const auto may_lock = with_rdma ? Result<>{} : ucx::check_locked_memory(ports.size(), pool, 1);
      auto started = may_lock ? start(ports) : Failure(may_lock.error());
      if (started && !(*started)->has_rdma()) {
        started = fail(ENODEV, "UCX has no transport for {}; install its driver, or set CISTERN_UCX_TLS=tcp",
                       *ports.begin());
      }
      if (!started && with_rdma) return Failure(started.error());
      if (started) rdma_ = std::move(*started);
      if (started) rdma_ports_ = ports.size();
      if (!started)
        alerts_.raise(Alerts::Kind::kRdma, "TCP is used instead of RDMA: " + started.error().text());
    }
    LET(tcp_, start({}));
    LET(address_, listener().listen(options.address));
    return {};
  }

  [[nodiscard]] size_t rdma_ports() const { return rdma_ports_; }

  Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) override {
    if (request.size() > kLargestMessage)
      co_return fail(EMSGSIZE, "a request exceeds {} bytes", kLargestMessage);
    const Instant deadline = Clock::now() + timeout;
    for (;;) {
      CO_LET(const ConnectionPtr connection, connect(peer));
      if (!connection->trusted) {
        co_await connection->settled.wait_until([&] { return connection->trusted || connection->failure; },
                                                deadline - Clock::now());
      }
      if (connection->trusted)
        co_return co_await exchange(connection, kRequest, method, std::move(request),
                                    deadline - Clock::now());
      if (!connection->failure) co_return silence(*connection);
      const bool is_tcp_next = rdma_failures_.contains(peer) && connection->worker.has_rdma();
      const bool is_back_on_rdma = outgoing_.contains(peer) && outgoing_.at(peer)->trusted;
      if (!is_tcp_next && !is_back_on_rdma) co_return Failure(*connection->failure);
      drop(connection, Error(*connection->failure));
    }
  }

  void hang_up(const Address& peer) override {
    const auto known = outgoing_.find(peer);
    if (known != outgoing_.end())
      drop(known->second, Error::of(ErrorKind::kUnreachable, silence(*known->second).error().message));
  }

  void serve(Handler handler) override { handler_ = std::move(handler); }

  Task<> close() override {
    const Instant deadline = Clock::now() + 1s;
    do {
      co_await loop_.sleep(10ms);
    } while ((answering_ > 0 || listener().sending() || tcp_->sending()) && Clock::now() < deadline);
    while (!connections_.empty())
      drop(connections_.begin()->second, Error::of(ErrorKind::kUnreachable, "closed"));
  }

  [[nodiscard]] const Address& address() const override { return address_; }

  [[nodiscard]] Traffic traffic() const override { return {*counts_.lock(), listener().copied_bytes()}; }

  [[nodiscard]] std::string lane_to(const Address& peer) const override {
    return outgoing_.contains(peer) ? outgoing_.at(peer)->lanes.bulk : "";
  }

 private:
  [[nodiscard]] ucx::Worker& listener() const { return rdma_ ? *rdma_ : *tcp_; }

  static Failure silence(const Connection& connection) {
    return fail(ErrorKind::kNoAnswer, "the daemon at {} does not answer", connection.peer);
  }

  ConnectionPtr add(ucx::Worker& worker, Endpoint endpoint, const Address& peer) {
    return connections_[endpoint] = std::make_shared<Connection>(worker, endpoint, peer, AsyncCondVar(loop_));
  }

  Result<ConnectionPtr> connect(const Address& peer) {
    if (const auto known = outgoing_.find(peer); known != outgoing_.end()) return known->second;
    LET(ConnectionPtr connection, open(rdma_failures_.contains(peer) ? *tcp_ : listener(), peer));
    loop_.spawn([this, connection]() -> Task<> {
      if (!co_await shake_hands(connection)) co_return;
      if (!connection->worker.has_rdma() && rdma_failures_.contains(connection->peer))
        co_await try_rdma_again(connection);
      trust(*connection);
    });
    return outgoing_[peer] = connection;
  }

  Result<ConnectionPtr> open(ucx::Worker& worker, const Address& peer) {
    LET(const SocketAddress socket_address, SocketAddress::parse(peer));
    // UCX corrupts its heap on that.
    if (socket_address.is_ipv6() != address_.starts_with('['))
      return fail(ErrorKind::kUnreachable, "can't reach the daemon at {}, since IPv4 and IPv6 don't mix",
                  peer);
    LET(Endpoint endpoint, worker.connect(socket_address));
    return add(worker, endpoint, peer);
  }

  Task<bool> shake_hands(ConnectionPtr connection) {
    const auto proven = co_await introduce(connection);
    if (!proven && is_unreachable(proven.error()) && !connection->failure)
      note_failure(*connection, proven.error());
    if (!proven) drop(connection, proven.error());
    co_return !connection->failure;
  }

  // The peer may only have been slow. RDMA is to blame if it fails again now that TCP has got through.
  Task<> try_rdma_again(ConnectionPtr over_tcp) {
    const auto again = open(*rdma_, over_tcp->peer);
    bool works = false;
    if (again) works = co_await shake_hands(*again);
    if (over_tcp->failure) {
      if (works) drop(*again, Error(*over_tcp->failure));
    } else if (works) {
      trust(*(outgoing_[over_tcp->peer] = *again));
      drop(over_tcp, Error::of(ErrorKind::kUnreachable, "RDMA works after all"));
    } else {
      alerts_.raise(
          Alerts::Kind::kRdma,
          fmt::format("TCP is used instead of RDMA, over which {}; name the RDMA ports that reach all "
                      "nodes in UCX_NET_DEVICES, as in mlx5_0:1",
                      rdma_failures_[over_tcp->peer]));
    }
  }

  // A handshake that fails over RDMA is tried again over TCP.
  void note_failure(Connection& connection, const Error& error) {
    if (!connection.trusted && !connection.peer.empty() && connection.worker.has_rdma())
      rdma_failures_[connection.peer] = error.text();
    connection.failure = error;
  }

  Async<> introduce(ConnectionPtr connection) {
    // Twice that must leave the time for TCP.
    const Duration timeout = connection->worker.has_rdma() ? connect_timeout_ / 4 : connect_timeout_;
    std::string nonces = random_bytes(kNonceSize);
    CO_LET(const Bytes answer, co_await exchange(connection, kHello, {}, Bytes::from(nonces), timeout));
    nonces += answer.view.substr(0, kNonceSize);
    if (answer.size() < kNonceSize || !secret_.accepts("accept" + nonces, answer.view.substr(kNonceSize))) {
      co_return fail(EKEYREJECTED, "the daemon at {} does not know this job's secret", connection->peer);
    }
    const Bytes proof = Bytes::from(secret_.prove("connect" + nonces));
    CO_TRY(co_await exchange(connection, kProof, {}, proof, timeout));
    co_return Result<>{};
  }

  void trust(Connection& connection) {
    if (connection.failure) return;
    connection.trusted = true;
    connection.settled.notify_all();
    connection.lanes = connection.worker.lanes(connection.endpoint);
    const auto counts = counts_.lock();
    connection.counts = {&(*counts)[ucx::transport_of(connection.lanes.small)],
                         &(*counts)[ucx::transport_of(connection.lanes.bulk)]};
  }

  void count(const Connection& connection, uint64_t Traffic::Counts::* direction, size_t size) {
    const auto counts = counts_.lock();
    if (connection.trusted) connection.counts.at(size >= kSmallestBulk ? 1 : 0)->*direction += size;
  }

  void send(const Connection& connection, Header header, Bytes payload) {
    header.checksum = checksum(payload.view);
    count(connection, &Traffic::Counts::sent, payload.size());
    connection.worker.send(connection.endpoint, header, std::move(payload));
  }

  Async<Bytes> exchange(ConnectionPtr connection, Kind kind, Method method, Bytes payload, Duration timeout) {
    if (connection->failure) co_return Failure(*connection->failure);
    const uint64_t id = ++last_call_;
    const auto pending = connection->calls[id] = std::make_shared<Call>(loop_.make_timer(timeout));
    send(*connection, {kProtocolVersion, kind, id, std::to_underlying(method)}, std::move(payload));
    co_await Loop::wait(*pending->answered);
    connection->calls.erase(id);
    if (!pending->reply) co_return silence(*connection);
    co_return std::move(*pending->reply);
  }

  Task<> answer(ConnectionPtr connection, Header header, Bytes request) {
    ++answering_;
    Result<Bytes> reply = fail(EKEYREJECTED, "prove the job's secret first");
    if (header.version != kProtocolVersion) {
      reply = fail(EPROTO, "the daemon at {} is another version of Cistern", address_);
    } else if (header.kind != kRequest) {
      reply = answer_handshake(*connection, header.kind, request.view);
    } else if (connection->trusted && handler_) {
      reply = co_await handler_(Method{header.method}, std::move(request));
    }
    --answering_;
    if (!reply && !connection->trusted) spdlog::warn("refused a peer: {}", reply.error().text());
    if (connection->failure) co_return;
    if (reply && reply->size() > kLargestMessage) reply = fail(EMSGSIZE, "a reply is too large");
    send(*connection,
         {kProtocolVersion, kReply, header.call, 0, static_cast<int16_t>(reply ? 0 : reply.error().code),
          reply ? ErrorKind::kErrno : reply.error().kind},
         reply ? std::move(*reply) : Bytes::from(reply.error().message));
  }

  Result<Bytes> answer_handshake(Connection& connection, uint32_t kind, std::string_view payload) {
    if (kind == kHello && payload.size() == kNonceSize) {
      const std::string nonce = random_bytes(kNonceSize);
      connection.nonces = std::string(payload) + nonce;
      return Bytes::from(nonce + secret_.prove("accept" + connection.nonces));
    }
    if (kind != kProof || connection.nonces.empty() ||
        !secret_.accepts("connect" + connection.nonces, payload)) {
      return fail(EKEYREJECTED, "wrong secret for the daemon at {}", address_);
    }
    trust(connection);
    return Bytes{};
  }

  // Whoever waits on the connection tries again, on a new one.
  void refuse(Endpoint endpoint, std::string_view what) {
    spdlog::warn("refused a peer: it sent {}", what);
    break_off(connections_.at(endpoint), what);
  }

  void break_off(const ConnectionPtr& connection, std::string_view reason) {
    if (connection->failure) return;
    // At once: a send on an endpoint that has failed while connecting never returns in UCX 1.22.
    note_failure(*connection,
                 Error::of(ErrorKind::kUnreachable,
                           fmt::format("can't reach the daemon at {}: {}", connection->peer, reason)));
    loop_.post([this, connection] { drop(connection, Error(*connection->failure)); });
  }

  // Takes the pointer by value: the caller's may be one of those erased here.
  void drop(ConnectionPtr connection, const Error& error) {  // NOLINT(performance-unnecessary-value-param)
    if (connections_.erase(connection->endpoint) == 0) return;
    if (const auto own = outgoing_.find(connection->peer);
        own != outgoing_.end() && own->second == connection)
      outgoing_.erase(own);
    if (!connection->worker.has_rdma()) rdma_failures_.erase(connection->peer);
    connection->failure = error;
    connection->settled.notify_all();
    for (const auto& [id, pending] : connection->calls) {
      if (!pending->reply) pending->reply = Failure(error);
      loop_.wake(*pending->answered);
    }
    connection->worker.disconnect(std::exchange(connection->endpoint, nullptr));
  }

  void on_accepted(Endpoint endpoint) override {
    loop_.spawn([this, connection = add(listener(), endpoint, {})]() -> Task<> {
      const auto settled = [&] { return connection->trusted || connection->failure; };
      if (co_await connection->settled.wait_until(settled, 2 * connect_timeout_)) co_return;
      spdlog::warn("a peer has connected, and then been silent for {:g} s", in_seconds(2 * connect_timeout_));
      drop(connection, {EKEYREJECTED});
    });
  }

  void on_broken(Endpoint endpoint, std::string_view status) override {
    const ConnectionPtr connection = connections_.at(endpoint);
    if (connection->failure) return;
    const std::string reason =
        ucx::with_logged_reason(status, std::max(connection->opened, Clock::now() - 1s));
    if (!connection->trusted && connection->peer.empty())
      spdlog::warn("refused a peer that left during the handshake, for lack of the secret or of patience: {}",
                   reason);
    break_off(connection, reason);
  }

  bool admits(Endpoint endpoint, size_t size) override {
    const bool fits = size <= (connections_.at(endpoint)->trusted ? kLargestMessage : kLargestHandshake);
    if (!fits) refuse(endpoint, "a message that is too large");
    return fits;
  }

  void on_message(Endpoint endpoint, const Header& header, Bytes payload) override {
    const ConnectionPtr connection = connections_.at(endpoint);
    if (header.version == kProtocolVersion && header.checksum != checksum(payload.view))
      return refuse(endpoint, "a damaged message");
    count(*connection, &Traffic::Counts::received, payload.size());
    if (connection->peer.empty()) {
      loop_.spawn([this, connection, header, payload = std::move(payload)]() mutable {
        return answer(connection, header, std::move(payload));
      });
    } else if (const auto found = connection->calls.find(header.call); found != connection->calls.end()) {
      Call& pending = *found->second;
      pending.reply = payload;
      if (header.error != 0)
        pending.reply = Failure(Error{header.error, std::string(payload.view), header.error_kind});
      if (header.version != kProtocolVersion)
        pending.reply = fail(EPROTO, "the daemon at {} is another version of Cistern", connection->peer);
      loop_.wake(*pending.answered);
    }
  }

  Loop& loop_;
  Alerts& alerts_;
  Secret secret_;
  Duration connect_timeout_;
  Address address_;
  Handler handler_;
  std::map<Endpoint, ConnectionPtr> connections_;
  std::map<Address, ConnectionPtr> outgoing_;
  // The peers that are being tried or used over TCP, each with what RDMA failed of.
  std::map<Address, std::string> rdma_failures_;
  Synchronized<std::map<std::string, Traffic::Counts>> counts_;
  uint64_t last_call_ = 0;
  size_t answering_ = 0;
  size_t rdma_ports_ = 0;
  // Last, so that they end while their events can still be taken. The second, if there is one, can do TCP
  // too.
  std::unique_ptr<ucx::Worker> tcp_;
  std::unique_ptr<ucx::Worker> rdma_;
};

}  // namespace

Result<std::unique_ptr<Transport>> listen_with_ucx(Loop& loop, BufferPool& pool, Alerts& alerts,
                                                   Secret secret, const UcxOptions& options) {
  if (ucx::version().starts_with("1.13."))
    spdlog::warn("UCX 1.13 aborts when garbage reaches its port, and can't talk to newer versions of UCX");
  auto control = std::make_unique<UcxTransport>(loop, alerts, secret, options.connect_timeout);
  TRY(control->listen(pool, options));
  const size_t ports = control->rdma_ports();
  size_t workers = options.workers;
  while (ports > 0 && workers > 0 && !ucx::check_locked_memory(ports, pool, 1 + workers)) --workers;
  if (workers < options.workers)
    spdlog::warn("the limit on locked memory leaves room for {} of {} data workers", workers,
                 options.workers);
  UcxOptions beside = options;
  beside.address = options.address.with_port(0);
  const auto listen = [&pool, secret = std::move(secret), beside, ports](
                          Loop& own_loop, Alerts& own_alerts) -> Result<std::unique_ptr<Transport>> {
    auto transport = std::make_unique<UcxTransport>(own_loop, own_alerts, secret, beside.connect_timeout);
    TRY(transport->listen(pool, beside, ports > 0));
    return transport;
  };
  return std::make_unique<ParallelTransport>(loop, std::move(control), workers, listen);
}

}  // namespace cistern::transport
