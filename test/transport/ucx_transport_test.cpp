#include "transport/ucx/ucx_transport.hpp"

#include <future>
#include <thread>

#include "test/catch.hpp"
#include "transport/runtime/waiting.hpp"

namespace cistern {
namespace {

constexpr Method kEcho{1};
constexpr Method kRefuse{2};
constexpr Method kStall{3};

// A transport with a loop and a thread of its own, as in a daemon.
class Peer {
 public:
  explicit Peer(char key) {
    const Secret secret = Secret::from_bytes(std::string(Secret::kSize, key)).value();
    transport_ = listen_with_ucx(loop_, pool_, resolve_address("127.0.0.1").value(), secret, 10s).value();
    transport_->serve([this](Method method, Bytes request) { return answer(method, std::move(request)); });
    thread_ = std::jthread([this] { loop_.run(); });
  }

  ~Peer() {
    loop_.post([this] { loop_.stop(); });
    thread_.join();
    loop_.abandon();
  }

  Result<std::string> call(const Address& peer, Method method, const std::string& request,
                           Duration timeout = 20s) {
    const auto reply = std::make_shared<std::promise<Result<std::string>>>();
    loop_.spawn([&, reply]() -> Task<> {
      const auto bytes = co_await transport_->call(peer, method, Bytes::from(request), timeout);
      reply->set_value(bytes ? Result<std::string>(bytes->view) : Failure(bytes.error()));
    });
    return reply->get_future().get();
  }

  // Makes the loop slow, so that events overtake what it has queued.
  void dawdle() {
    loop_.post([this] {
      std::this_thread::sleep_for(5ms);
      dawdle();
    });
  }

  [[nodiscard]] Address address() const { return transport_->address(); }
  std::atomic<int> served = 0;

 private:
  Async<Bytes> answer(Method method, Bytes request) {
    ++served;
    if (method == kRefuse) co_return fail(EDQUOT, "over quota");
    if (method == kStall) co_await loop_.sleep(kNoDeadline);
    co_return request;
  }

  BufferPool pool_{2};
  Loop loop_;
  std::unique_ptr<Transport> transport_;
  std::jthread thread_;
};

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
}  // namespace cistern
