#include "test/catch.hpp"
#include "test/transport/ucx/peer.hpp"

namespace cistern::transport {
namespace {

void await_channel(Peer& client, const Address& server) {
  const std::string message = random_bytes(kBulkSize);
  const uint64_t before = client.bytes_on_workers();
  for (const Instant deadline = Clock::now() + 60s; client.bytes_on_workers() < before + kBulkSize;) {
    REQUIRE(Clock::now() < deadline);
    REQUIRE((client.call(server, kEcho, message, 20s, true).value() == message));
  }
}

TEST_CASE("bulk calls move to a data worker, and others stay on the control loop") {
  Peer client('k', loopback(), 2);
  const Peer server('k', loopback(), 3);
  await_channel(client, server.address());
  const uint64_t before = client.bytes_on_workers();
  CHECK(client.call(server.address(), kEcho, "small").value() == "small");
  CHECK(client.bytes_on_workers() == before);
  CHECK(failed_with(client.call(server.address(), kRefuse, "", 20s, true), EDQUOT));
  CHECK(failed_with(client.call(server.address(), kStall, "", 50ms, true), ErrorKind::kNoAnswer));
  await_channel(client, server.address());
}

TEST_CASE("a bulk call gets through on the control loop when its channel has broken") {
  Peer client('k', loopback(), 1);
  std::optional<Peer> server(std::in_place, 'k', loopback(), 1);
  const Address address = server->address();
  await_channel(client, address);
  server.reset();
  CHECK(is_unreachable(client.call(address, kEcho, "anyone?").error()));
  server.emplace('k', SocketAddress::parse(address).value(), 1);
  CHECK(client.call(address, kEcho, "again", 20s, true).value() == "again");
}

TEST_CASE("hanging up fails a bulk call that is under way") {
  Peer client('k', loopback(), 1);
  Peer server('k', loopback(), 1);
  await_channel(client, server.address());
  const int served = server.served;
  const std::jthread hanger([&] {
    while (server.served == served) std::this_thread::sleep_for(1ms);
    client.hang_up(server.address());
  });
  CHECK(failed_with(client.call(server.address(), kStall, "", 60s, true), ErrorKind::kUnreachable));
  CHECK(server.served == served + 1);
}

}  // namespace
}  // namespace cistern::transport
