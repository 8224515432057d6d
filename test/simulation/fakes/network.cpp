#include "test/simulation/fakes/network.hpp"

namespace cistern::simulation {

class Network::Port final : public Transport {
 public:
  Port(Network& network, size_t host, Loop& loop, std::function<void()> woken)
      : network_(network),
        host_(host),
        address_(fmt::format("{}:{}", host, ++network.last_port_)),
        loop_(loop),
        woken_(std::move(woken)) {
    network.ports_[address_] = this;
  }

  ~Port() override {
    network_.ports_.erase(address_);
    for (const auto& [address, other] : network_.ports_) {
      if (!callers_.contains(address)) continue;
      network_.carry(host_, other->host_, 5ms, [&network = network_, address, gone = address_] {
        if (network.ports_.contains(address)) network.ports_.at(address)->hang_up(gone);
      });
    }
  }

  Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) override {
    const uint64_t id = ++last_call_;
    const auto timer = loop_.make_timer(timeout);
    calls_[id] = {peer, timer, fail(ErrorKind::kNoAnswer)};
    const Caller caller{network_, address_, host_, id};
    if (network_.ports_.contains(peer)) network_.ports_.at(peer)->callers_.insert(address_);
    network_.count(host_, std::stoul(peer), method, request.size());
    const auto broken = [caller] { caller.answer(fail(ErrorKind::kUnreachable)); };
    network_.send(
        host_, std::stoul(peer),
        [=] {
          const auto port = caller.network.ports_.find(peer);
          if (port == caller.network.ports_.end())
            return caller.network.carry(std::stoul(peer), caller.host, 1ms, broken);
          port->second->receive(caller, method, request);
        },
        broken);
    co_await Loop::wait(*timer);
    co_return std::move(calls_.extract(id).mapped().reply);
  }

  void hang_up(const Address& peer) override {
    for (const auto& [id, pending] : calls_) {
      if (pending.peer == peer) finish(id, fail(ErrorKind::kUnreachable));
    }
  }

  void serve(Handler handler) override { handler_ = std::move(handler); }
  Task<> close() override { co_await loop_.sleep(20ms); }
  [[nodiscard]] const Address& address() const override { return address_; }
  [[nodiscard]] transport::Traffic traffic() const override { return {}; }
  [[nodiscard]] std::string lane_to(const Address& /*peer*/) const override { return "simulated"; }

 private:
  struct Pending {
    Address peer;
    std::weak_ptr<Loop::WakeableTimer> timer;
    Result<Bytes> reply;
    bool finished = false;
  };

  struct Caller {
    Network& network;
    Address address;
    size_t host;
    uint64_t call;

    void answer(Result<Bytes> reply) const {
      if (network.ports_.contains(address)) network.ports_.at(address)->finish(call, std::move(reply));
    }
  };

  void finish(uint64_t id, Result<Bytes> reply) {
    const auto pending = calls_.find(id);
    if (pending == calls_.end() || std::exchange(pending->second.finished, true)) return;
    pending->second.reply = std::move(reply);
    if (const auto timer = pending->second.timer.lock()) loop_.wake(*timer);
    woken_();
  }

  void receive(const Caller& caller, Method method, const Bytes& request) {
    loop_.spawn([this, caller, method, request]() -> Task<> {
      auto reply = co_await handler_(method, request);
      // The sender's memory goes with it.
      if (reply) reply = Bytes::from(std::string(reply->view));
      if (reply) network_.count(host_, caller.host, std::nullopt, reply->size());
      network_.send(
          host_, caller.host, [caller, reply] { caller.answer(reply); },
          [caller] { caller.answer(fail(ErrorKind::kUnreachable)); });
    });
    woken_();
  }

  Network& network_;
  size_t host_;
  Address address_;
  Loop& loop_;
  std::function<void()> woken_;
  Handler handler_;
  std::map<uint64_t, Pending> calls_;
  uint64_t last_call_ = 0;
  // All that have a connection to it.
  std::set<Address> callers_;
};

std::unique_ptr<Transport> Network::attach(size_t host, Loop& loop, std::function<void()> woken) {
  return std::make_unique<Port>(*this, host, loop, std::move(woken));
}

void Network::send(size_t from, size_t to, std::function<void()> arrive, std::function<void()> broken) {
  const auto delay = [this] { return dice_.between(20us, dice_.one_in(late) ? 600ms : 400us); };
  if (dice_.one_in(lost)) return carry(from, to, dice_.between(1ms, 300ms), std::move(broken));
  if (dice_.one_in(repeated)) carry(from, to, dice_.between(20us, 1s), arrive);
  carry(from, to, delay(), std::move(arrive));
}

void Network::count(size_t one, size_t other, std::optional<Method> request, size_t bytes) {
  for (const size_t host : {one, other}) {
    traffic[host].bytes += bytes;
    if (!request) continue;
    ++traffic[host].requests;
    ++traffic[host].by_method[*request];
  }
}

void Network::carry(size_t from, size_t to, Duration delay, std::function<void()> arrive) {
  under_way_.emplace(Clock::now() + delay, [this, from, to, arrive = std::move(arrive)] {
    const bool is_stuck = cut.contains(std::minmax(from, to)) || dark.contains(from) || dark.contains(to);
    if (is_stuck) return carry(from, to, dice_.between(200ms, 800ms), arrive);
    arrive();
  });
}

Instant Network::deliver() {
  while (!under_way_.empty() && under_way_.begin()->first <= Clock::now())
    under_way_.extract(under_way_.begin()).mapped()();
  return under_way_.empty() ? Instant::max() : under_way_.begin()->first;
}

}  // namespace cistern::simulation
