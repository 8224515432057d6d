#include "transport/ucx/ucx_transport.hpp"

#include <future>
#include <thread>

#include "test/catch.hpp"
#include "test/transport/ucx/peer.hpp"
#include "transport/async/waiting.hpp"

namespace cistern::transport {
namespace {

TEST_CASE("messages of every size reach a peer that knows the secret, and come back unchanged") {
  Peer client('k');
  const Peer server('k');
  for (const size_t size :
       {size_t{0}, size_t{1}, size_t{100'000}, size_t{300'000}, kBulkSize, 3 * kBulkSize + 1}) {
    const std::string message = random_bytes(size);
    CHECK((client.call(server.address(), kEcho, message).value() == message));
  }
}

TEST_CASE("a peer with another secret is served nothing") {
  Peer stranger('x');
  Peer server('k');
  CHECK(failed_with(stranger.call(server.address(), kEcho, "hello"), EKEYREJECTED));
  CHECK(server.served == 0);
  CHECK(Peer('k').call(server.address(), kEcho, "hello").value() == "hello");
}

TEST_CASE("a handler's error reaches the caller") {
  const Peer server('k');
  const auto reply = Peer('k').call(server.address(), kRefuse, "");
  REQUIRE(failed_with(reply, EDQUOT));
  CHECK(reply.error().message == "over quota");
}

TEST_CASE("a call ends at its deadline, and the connection stays usable") {
  Peer client('k');
  const Peer server('k');
  CHECK(failed_with(client.call(server.address(), kStall, "", 50ms), ETIMEDOUT));
  CHECK(client.call(server.address(), kEcho, "still here").value() == "still here");
}

TEST_CASE("a connection that is refused before its first message is sent fails") {
  const Address nobody = Peer('k').address();
  Peer client('k');
  client.dawdle();
  for (int attempt = 0; attempt < 10; ++attempt)
    CHECK(failed_with(client.call(nobody, kEcho, ""), EHOSTUNREACH));
}

TEST_CASE("calls to a peer that goes away fail as unreachable") {
  Peer client('k');
  auto server = std::make_unique<Peer>('k');
  const Address address = server->address();
  auto pending = std::async([&] { return client.call(address, kStall, ""); });
  while (server->served == 0 && pending.wait_for(1ms) != std::future_status::ready) continue;
  server.reset();
  CHECK(failed_with(pending.get(), EHOSTUNREACH));
  CHECK(failed_with(client.call(address, kEcho, ""), EHOSTUNREACH));
}

TEST_CASE("concurrent work keeps to its width, and starts nothing after an error") {
  Loop loop;
  size_t running = 0;
  size_t widest = 0;
  size_t started = 0;
  Result<> outcome;
  loop.spawn([&]() -> Task<> {
    outcome = co_await for_each_concurrently(loop, 100, 3, [&](size_t index) -> Async<> {
      ++started;
      widest = std::max(widest, ++running);
      co_await loop.sleep(20ms);
      --running;
      co_return index == 10 ? fail(EIO) : Result<>{};
    });
    loop.stop();
  });
  loop.run();
  CHECK(failed_with(outcome, EIO));
  CHECK(widest == 3);
  CHECK(running == 0);
  CHECK(started <= 13);
}

TEST_CASE("any name becomes one line of valid text") {
  CHECK(printable("na\xc3\xafve \xf0\x9f\x92\xbe") == "na\xc3\xafve \xf0\x9f\x92\xbe");
  CHECK(printable("a\nb\\c\xff\xc3") == R"(a\x0ab\x5cc\xff\xc3)");
  CHECK(printable("\xed\xa0\x80\xc0\xaf") == R"(\xed\xa0\x80\xc0\xaf)");
}

}  // namespace
}  // namespace cistern::transport
