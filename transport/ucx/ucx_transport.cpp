#include "transport/ucx/ucx_transport.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <map>
#include <optional>

#include "transport/checksum.hpp"
#include "transport/runtime/waiting.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern {
namespace {

using ucx::Endpoint;
using ucx::Header;

constexpr uint32_t kProtocolVersion = 1;
constexpr size_t kNonceSize = 32;
constexpr size_t kLargestHandshake = 256;
enum Kind : uint32_t { kHello, kProof, kRequest, kReply };

struct Call {
  std::shared_ptr<Loop::Alarm> answered;
  std::optional<Result<Bytes>> reply;
};

// Requests go from the end that connected to the end that accepted.
struct Connection {
  Endpoint endpoint;
  Address peer;  // empty if accepted
  Signal settled;
  bool trusted = false;
  std::optional<Error> failure;
  std::string nonces;
  std::map<uint64_t, std::shared_ptr<Call>> calls;
};
using ConnectionPtr = std::shared_ptr<Connection>;

class UcxTransport final : public Transport, ucx::WorkerEvents {
 public:
  UcxTransport(Loop& loop, Secret secret, Duration connect_timeout)
      : loop_(loop), secret_(std::move(secret)), connect_timeout_(connect_timeout) {}

  Result<> listen(BufferPool& pool, const sockaddr_in& address) {
    LET(worker_, ucx::Worker::listen(loop_, pool, address, *this));
    address_ = worker_->address();
    return {};
  }

  Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) override {
    if (request.size() > kLargestMessage)
      co_return fail(EMSGSIZE, "a request exceeds {} bytes", kLargestMessage);
    CO_LET(const ConnectionPtr connection, connect(peer));
    if (!connection->trusted) {
      co_await connection->settled.wait_until([&] { return connection->trusted || connection->failure; },
                                              timeout);
      if (!connection->trusted && !connection->failure) co_return silence(*connection);
    }
    co_return co_await exchange(connection, kRequest, method, std::move(request), timeout);
  }

  void hang_up(const Address& peer) override {
    const auto known = outgoing_.find(peer);
    if (known != outgoing_.end())
      drop(known->second, {EHOSTUNREACH, silence(*known->second).error().message});
  }

  void serve(Handler handler) override { handler_ = std::move(handler); }

  Task<> close() override {
    const Instant deadline = Clock::now() + 1s;
    do {
      co_await loop_.sleep(10ms);
    } while ((answering_ > 0 || worker_->sending()) && Clock::now() < deadline);
    while (!connections_.empty()) drop(connections_.begin()->second, Error{EHOSTUNREACH, "closed"});
  }

  [[nodiscard]] const Address& address() const override { return address_; }

  [[nodiscard]] std::string lanes() const override {
    return lanes_.empty() ? "self" : fmt::format("{}", fmt::join(lanes_, "+"));
  }

 private:
  static Failure silence(const Connection& connection) {
    return fail(ETIMEDOUT, "the daemon at {} does not answer", connection.peer);
  }

  ConnectionPtr add(Endpoint endpoint, const Address& peer) {
    return connections_[endpoint] = std::make_shared<Connection>(endpoint, peer, Signal(loop_));
  }

  Result<ConnectionPtr> connect(const Address& peer) {
    if (const auto known = outgoing_.find(peer); known != outgoing_.end()) return known->second;
    LET(const sockaddr_in socket_address, resolve_address(peer));
    LET(Endpoint endpoint, worker_->connect(socket_address));
    ConnectionPtr connection = outgoing_[peer] = add(endpoint, peer);
    loop_.spawn([this, connection]() -> Task<> {
      if (const auto proven = co_await introduce(connection); !proven) drop(connection, proven.error());
    });
    return connection;
  }

  Async<> introduce(ConnectionPtr connection) {
    std::string nonces = random_bytes(kNonceSize);
    CO_LET(const Bytes answer,
           co_await exchange(connection, kHello, {}, Bytes::from(nonces), connect_timeout_));
    nonces += answer.view.substr(0, kNonceSize);
    if (answer.size() < kNonceSize || !secret_.accepts("accept" + nonces, answer.view.substr(kNonceSize))) {
      co_return fail(EKEYREJECTED, "the daemon at {} does not know this job's secret", connection->peer);
    }
    const Bytes proof = Bytes::from(secret_.prove("connect" + nonces));
    CO_TRY(co_await exchange(connection, kProof, {}, proof, connect_timeout_));
    trust(*connection);
    co_return Result<>{};
  }

  void trust(Connection& connection) {
    if (connection.failure) return;
    connection.trusted = true;
    connection.settled.notify_all();
    lanes_.merge(worker_->lanes(connection.endpoint));
  }

  void send(const Connection& connection, Header header, Bytes payload) {
    header.checksum = checksum(payload.view);
    worker_->send(connection.endpoint, header, std::move(payload));
  }

  Async<Bytes> exchange(ConnectionPtr connection, Kind kind, Method method, Bytes payload, Duration timeout) {
    if (connection->failure) co_return Failure(*connection->failure);
    const uint64_t id = ++last_call_;
    const auto pending = connection->calls[id] = std::make_shared<Call>(loop_.make_alarm(timeout));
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
    send(*connection, {kProtocolVersion, kReply, header.call, 0, reply ? 0 : reply.error().code},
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
    if (connections_.at(endpoint)->trusted) spdlog::warn("refused a peer: it sent {}", what);
    on_broken(endpoint, what);
  }

  // Takes the pointer by value: the caller's may be one of those erased here.
  void drop(ConnectionPtr connection, const Error& error) {  // NOLINT(performance-unnecessary-value-param)
    if (connections_.erase(connection->endpoint) == 0) return;
    outgoing_.erase(connection->peer);
    connection->failure = error;
    connection->settled.notify_all();
    for (const auto& [id, pending] : connection->calls) {
      if (!pending->reply) pending->reply = Failure(error);
      loop_.wake(*pending->answered);
    }
    worker_->disconnect(std::exchange(connection->endpoint, nullptr));
  }

  void on_accepted(Endpoint endpoint) override {
    loop_.spawn([this, connection = add(endpoint, {})]() -> Task<> {
      const auto settled = [&] { return connection->trusted || connection->failure; };
      if (co_await connection->settled.wait_until(settled, 2 * connect_timeout_)) co_return;
      spdlog::warn("refused a peer: it never proved that it knows the job's secret");
      drop(connection, {EKEYREJECTED});
    });
  }

  void on_broken(Endpoint endpoint, std::string_view reason) override {
    const ConnectionPtr connection = connections_.at(endpoint);
    Error error{EHOSTUNREACH, fmt::format("can't reach the daemon at {}: {}", connection->peer, reason)};
    // At once: a send on an endpoint that has failed while connecting never returns in UCX 1.22.
    if (!connection->failure && !connection->trusted && connection->peer.empty())
      spdlog::warn("refused a peer that did not prove that it knows the job's secret: {}", reason);
    connection->failure = error;
    loop_.post([this, connection, error = std::move(error)] { drop(connection, error); });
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
    if (connection->peer.empty()) {
      loop_.spawn([this, connection, header, payload = std::move(payload)]() mutable {
        return answer(connection, header, std::move(payload));
      });
    } else if (const auto found = connection->calls.find(header.call); found != connection->calls.end()) {
      Call& pending = *found->second;
      pending.reply = payload;
      if (header.error != 0) pending.reply = Failure(Error{header.error, std::string(payload.view)});
      if (header.version != kProtocolVersion)
        pending.reply = fail(EPROTO, "the daemon at {} is another version of Cistern", connection->peer);
      loop_.wake(*pending.answered);
    }
  }

  Loop& loop_;
  Secret secret_;
  Duration connect_timeout_;
  Address address_;
  Handler handler_;
  std::map<Endpoint, ConnectionPtr> connections_;
  std::map<Address, ConnectionPtr> outgoing_;
  std::set<std::string> lanes_;
  uint64_t last_call_ = 0;
  size_t answering_ = 0;
  std::unique_ptr<ucx::Worker> worker_;  // last, so that it ends while its events can still be taken
};

}  // namespace

Result<std::unique_ptr<Transport>> listen_with_ucx(Loop& loop, BufferPool& pool, const sockaddr_in& address,
                                                   Secret secret, Duration connect_timeout) {
  auto transport = std::make_unique<UcxTransport>(loop, std::move(secret), connect_timeout);
  TRY(transport->listen(pool, address));
  return transport;
}

}  // namespace cistern
