#include <algorithm>

#include "test/catch.hpp"
#include "test/transport/ucx/peer.hpp"
#include "transport/rpc/interfaces.hpp"

namespace cistern::transport {
namespace {

std::vector<MutableBuffer> exhaust(const std::vector<Peer*>& peers) {
  std::vector<MutableBuffer> taken;
  for (Peer* const peer : peers) {
    do {
      taken.push_back(peer->pool().take(kBulkSize));
    } while (peer->pool().contains(taken.back().span.data()));
  }
  return taken;
}

// Hidden, since they need a device: the cluster tests run them in a guest.
TEST_CASE("messages of any size cross by RDMA, whichever side has run out of registered buffers", "[.rdma]") {
  const SocketAddress address = resolve_address("eth0").value();
  Peer caller('k', address);
  Peer server('k', address);
  REQUIRE(caller.pool().is_registered());
  uint64_t count = 0;
  for (const auto& poor : std::vector<std::vector<Peer*>>{{}, {&caller}, {&server}, {&caller, &server}}) {
    const std::vector<MutableBuffer> held = exhaust(poor);
    for (const size_t size :
         {size_t{0}, size_t{9000}, kSmallestBulk - 1, kSmallestBulk, kBulkSize, kBulkSize + 1}) {
      std::string message(size, '\0');
      std::ranges::generate(message, [&] { return static_cast<char>(++count % 251); });
      for (int again = 0; again < 6; ++again)
        CHECK((caller.call(server.address(), kEcho, message, 120s).value() == message));
    }
  }
}

TEST_CASE("a peer that is too slow for the first handshake is reached by RDMA all the same", "[.rdma]") {
  const SocketAddress address = resolve_address("eth0").value();
  Peer caller('k', address);
  Peer server('k', address);
  server.pause(4s);
  CHECK(caller.call(server.address(), kEcho, "late").value() == "late");
  CHECK(caller.lane_to(server.address()).starts_with("rc_"));
}

}  // namespace
}  // namespace cistern::transport
