#pragma once

#include <future>
#include <thread>

#include "transport/ucx/ucx_transport.hpp"

namespace cistern::transport {

constexpr Method kEcho{1};
constexpr Method kRefuse{2};
constexpr Method kStall{3};

inline SocketAddress loopback() { return SocketAddress::parse("127.0.0.1").value(); }

// A transport with a loop and a thread of its own, as in a daemon.
class Peer {
 public:
  explicit Peer(char key, const SocketAddress& listen = loopback(), size_t workers = 0) {
    const Secret secret = Secret::from_bytes(std::string(Secret::kSize, key)).value();
    transport_ = listen_with_ucx(loop_, pool_, alerts_, secret, {listen, 10s, 2, workers}).value();
    transport_->serve([this](Method method, Bytes request) { return answer(method, std::move(request)); });
    thread_ = std::jthread([this] { loop_.run(); });
  }

  ~Peer() {
    loop_.post([this] { loop_.stop(); });
    thread_.join();
    transport_->halt();
    loop_.abandon();
  }

  Result<std::string> call(const Address& peer, Method method, const std::string& request,
                           Duration timeout = 20s, bool for_bulk = false) {
    const auto reply = std::make_shared<std::promise<Result<std::string>>>();
    loop_.spawn([&, reply]() -> Task<> {
      auto calling = for_bulk ? transport_->call_for_bulk(peer, method, Bytes::from(request), timeout)
                              : transport_->call(peer, method, Bytes::from(request), timeout);
      const auto bytes = co_await std::move(calling);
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

  void pause(Duration length) {
    loop_.post([length] { std::this_thread::sleep_for(length); });
  }

  std::string lane_to(const Address& peer) {
    const auto lane = std::make_shared<std::promise<std::string>>();
    loop_.post([&, lane] { lane->set_value(transport_->lane_to(peer)); });
    return lane->get_future().get();
  }

  void hang_up(const Address& peer) {
    loop_.post([this, peer] { transport_->hang_up(peer); });
  }

  uint64_t bytes_on_workers() {
    const auto bytes = std::make_shared<std::promise<uint64_t>>();
    loop_.post([this, bytes] { bytes->set_value(transport_->traffic().on_workers_bytes); });
    return bytes->get_future().get();
  }

  [[nodiscard]] Address address() const { return transport_->address(); }
  BufferPool& pool() { return pool_; }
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
  Alerts alerts_{loop_};
  std::unique_ptr<Transport> transport_;
  std::jthread thread_;
};

}  // namespace cistern::transport
