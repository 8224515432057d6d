#pragma once

#include <map>
#include <set>

#include "test/simulation/fakes/dice.hpp"
#include "transport/rpc/transport.hpp"

namespace cistern::simulation {

// Carries messages late, out of order, twice, or not at all. As with TCP, whoever waits for one that is lost
// is told in the end that the connection has broken, unless the link is cut: then nobody is told anything.
class Network {
 public:
  explicit Network(Dice& dice) : dice_(dice) {}

  // `woken` is called when the loop has something to do.
  std::unique_ptr<Transport> attach(size_t host, Loop& loop, std::function<void()> woken);

  // Delivers what is due, and returns when more will be.
  Instant deliver();

  // One message in so many is; 0 for none.
  uint64_t lost = 0;
  uint64_t late = 0;
  uint64_t repeated = 0;
  // Pairs of hosts, the lower first.
  std::set<std::pair<size_t, size_t>> cut;
  // Those that are off, and so refuse nothing either.
  std::set<size_t> dark;

  // Requests and their replies, whichever end a host is.
  struct Traffic {
    uint64_t requests = 0;
    uint64_t bytes = 0;
    std::map<Method, uint64_t> by_method;
  };
  std::map<size_t, Traffic> traffic;

 private:
  class Port;

  void send(size_t from, size_t to, std::function<void()> arrive, std::function<void()> broken);
  void count(size_t one, size_t other, std::optional<Method> request, size_t bytes);
  void carry(size_t from, size_t to, Duration delay, std::function<void()> arrive);

  Dice& dice_;
  std::multimap<Instant, std::function<void()>> under_way_;
  std::map<Address, Port*> ports_;
  size_t last_port_ = 0;
};

}  // namespace cistern::simulation
