#include <algorithm>
#include <random>

#include "test/catch.hpp"
#include "test/transport/peer.hpp"
#include "transport/interfaces.hpp"

namespace cistern {
namespace {

std::vector<Space> exhaust(BufferPool& pool) {
  std::vector<Space> taken{pool.take(kBulkSize)};
  while (pool.contains(taken.back().span.data())) taken.push_back(pool.take(kBulkSize));
  return taken;
}

// Hidden, since it needs a device: test/cluster/real/test_rdma.py runs it in a guest.
TEST_CASE("messages of any size cross by RDMA, whichever side has run out of registered buffers", "[.rdma]") {
  const SocketAddress address = resolve_address("eth0").value();
  Peer caller('k', address);
  Peer server('k', address);
  REQUIRE(caller.pool().is_registered());
  std::mt19937 chance(1);
  for (const auto& poor : std::vector<std::vector<Peer*>>{{}, {&caller}, {&server}, {&caller, &server}}) {
    std::vector<std::vector<Space>> held;
    for (Peer* const peer : poor) held.push_back(exhaust(peer->pool()));
    for (const size_t size :
         {size_t{0}, size_t{9000}, kSmallestBulk - 1, kSmallestBulk, kBulkSize, kBulkSize + 1}) {
      std::string message(size, '\0');
      std::ranges::generate(message, [&] { return static_cast<char>(chance()); });
      for (int again = 0; again < 6; ++again)
        CHECK((caller.call(server.address(), kEcho, message, 120s).value() == message));
    }
  }
}

}  // namespace
}  // namespace cistern
