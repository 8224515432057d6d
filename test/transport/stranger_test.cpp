// What a daemon does with messages that no daemon of its job and version would send.

#include "test/catch.hpp"
#include "test/transport/peer.hpp"
#include "transport/checksum.hpp"
#include "transport/ucx/ucx_transport.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern {
namespace {

// Speaks UCX to a transport on a loop of its own, and notes what comes of one message.
class Stranger final : ucx::WorkerEvents {
 public:
  // The error in the answer, or ECONNRESET if the connection ends.
  int send(const Address& peer, ucx::Header header, std::string payload) {
    const auto worker =
        ucx::Worker::listen(loop_, pool_, resolve_address("127.0.0.1").value(), *this).value();
    worker->send(worker->connect(resolve_address(peer).value()).value(), header,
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
  CHECK(answer({.version = 1, .kind = kRequest, .method = 1}, "no proof") == EKEYREJECTED);
  CHECK(answer({.version = 1, .kind = 1}, std::string(32, 'x')) == EKEYREJECTED);
  CHECK(answer({.version = 1, .kind = 99}, "") == EKEYREJECTED);
  CHECK(answer({.version = 2}, std::string(32, 'x')) == EPROTO);
  CHECK(answer({.version = 1}, std::string(32, 'x'), 1) == ECONNRESET);
  CHECK(answer({.version = 1}, std::string(1000, 'x')) == ECONNRESET);
  CHECK(server.served == 0);
  CHECK(Peer('k').call(server.address(), kEcho, "hello").value() == "hello");
}

}  // namespace
}  // namespace cistern
