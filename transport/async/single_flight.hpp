#pragma once

#include <map>
#include <optional>
#include <ranges>

#include "transport/async/waiting.hpp"

namespace cistern {

// Does the work for a key once for all who ask while it is under way. Used only on the loop.
template <class Key, class Value>
class SingleFlight {
 public:
  explicit SingleFlight(Loop& loop) : loop_(loop) {}

  [[nodiscard]] bool contains(const Key& key) const { return flights_.contains(key); }
  [[nodiscard]] auto keys() const { return std::views::keys(flights_); }

  // The first caller runs `work`. The others get its value.
  Task<Value> run(Key key, std::function<Task<Value>()> work) {
    if (contains(key)) co_return co_await join(key);
    const auto flight = flights_[key] = std::make_shared<Flight>(AsyncCondVar(loop_));
    flight->value = co_await work();
    flights_.erase(key);
    flight->ended.notify_all();
    co_return *flight->value;
  }

  // For a key that is under way.
  Task<Value> join(Key key) {
    const std::shared_ptr<Flight> flight = flights_.at(key);
    while (!flight->value) co_await flight->ended.wait();
    co_return *flight->value;
  }

 private:
  struct Flight {
    AsyncCondVar ended;
    std::optional<Value> value;
  };

  Loop& loop_;
  std::map<Key, std::shared_ptr<Flight>> flights_;
};

}  // namespace cistern
