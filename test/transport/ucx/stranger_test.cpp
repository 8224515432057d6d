// What a daemon does with messages that no daemon of its job and version would send.

#include "test/catch.hpp"
#include "test/transport/ucx/peer.hpp"
#include "transport/base/unique_fd.hpp"
#include "transport/bytes/checksum.hpp"
#include "transport/ucx/ucx_transport.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern::transport {
namespace {

// Speaks UCX to a transport on a loop of its own, and notes what comes of one message.
class Stranger final : ucx::WorkerEvents {
 public:
  // The error in the answer, or ECONNRESET if the connection ends.
  int send(const Address& peer, ucx::Header header, std::string payload) {
    const auto settings = ucx::choose_settings(find_listen_point(loopback()).value(), {}, {}, 2);
    const auto worker = ucx::Worker::create(loop_, pool_, settings, *this).value();
    worker->send(worker->connect(SocketAddress::parse(peer).value()).value(), header,
                 Bytes::from(std::move(payload)));
    loop_.spawn([this]() -> Task<> {
      co_await loop_.sleep(20s);
      loop_.stop();
    });
    loop_.run();
    loop_.abandon();
    return outcome_;
  }

 private:
  void on_accepted(ucx::Endpoint /*endpoint*/) override {}
  bool admits(ucx::Endpoint /*endpoint*/, size_t /*size*/) override { return true; }
  void on_broken(ucx::Endpoint /*endpoint*/, std::string_view /*reason*/) override { end(ECONNRESET); }
  void on_message(ucx::Endpoint /*endpoint*/, const ucx::Header& header, Bytes /*payload*/) override {
    end(header.error);
  }

  void end(int outcome) {
    outcome_ = outcome;
    loop_.stop();
  }

  BufferPool pool_{1};
  Loop loop_;
  int outcome_ = ETIMEDOUT;
};

TEST_CASE("a stranger's messages are refused, whatever is wrong with them, and the daemon goes on") {
  constexpr uint32_t kRequest = 2;
  Peer server('k');
  const auto answer = [&](ucx::Header header, const std::string& payload, uint64_t damage = 0) {
    header.checksum = checksum(payload) ^ damage;
    return Stranger().send(server.address(), header, payload);
  };
  CHECK(answer({.version = 3, .kind = kRequest, .method = 1}, "no proof") == EKEYREJECTED);
  CHECK(answer({.version = 3, .kind = 1}, std::string(32, 'x')) == EKEYREJECTED);
  CHECK(answer({.version = 3, .kind = 99}, "") == EKEYREJECTED);
  CHECK(answer({.version = 2}, std::string(32, 'x')) == EPROTO);
  CHECK(answer({.version = 3}, std::string(32, 'x'), 1) == ECONNRESET);
  CHECK(answer({.version = 3}, std::string(1000, 'x')) == ECONNRESET);
  CHECK(server.served == 0);
  CHECK(Peer('k').call(server.address(), kEcho, "hello").value() == "hello");
}

UniqueFd tcp_socket() { return UniqueFd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

// What UCX says first on a new connection.
std::string overhear_connection_request() {
  sockaddr address{};
  socklen_t size = sizeof address;
  const UniqueFd listener = tcp_socket();
  REQUIRE(::bind(listener.get(), loopback().get(), loopback().size()) == 0);
  REQUIRE(::listen(listener.get(), 1) == 0);
  REQUIRE(::getsockname(listener.get(), &address, &size) == 0);
  Peer caller('k');
  REQUIRE(!caller.call(SocketAddress(address).text(), kEcho, "", 200ms));
  const UniqueFd accepted(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  std::string request(4096, '\0');
  request.resize(std::max<ssize_t>(0, ::read(accepted.get(), request.data(), request.size())));
  return request;
}

TEST_CASE("connection requests that arrive while a transport ends do it no harm") {
  const std::string request = overhear_connection_request();
  REQUIRE(!request.empty());
  for (int round = 0; round < 5; ++round) {
    auto server = std::make_unique<Peer>('k');
    const SocketAddress address = SocketAddress::parse(server->address()).value();
    std::vector<UniqueFd> callers(100);
    for (UniqueFd& caller : callers) {
      caller = tcp_socket();
      REQUIRE(::connect(caller.get(), address.get(), address.size()) == 0);
    }
    std::this_thread::sleep_for(20ms);
    const std::jthread late([&] {
      for (const UniqueFd& caller : callers) {
        ::send(caller.get(), request.data(), request.size(), MSG_NOSIGNAL);
        std::this_thread::sleep_for(1us);
      }
    });
    server.reset();
  }
  Peer server('k');
  CHECK(Peer('k').call(server.address(), kEcho, "hello").value() == "hello");
}

}  // namespace
}  // namespace cistern::transport
