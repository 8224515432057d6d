#include "fs/drain/pacing/endgame.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr Duration kLongestTelling = 1s;

}  // namespace

Endgame::Endgame(Cluster& cluster) : cluster_(cluster) { cluster.rpc().serve(this, &Endgame::on_ending); }

void Endgame::extend(Duration length) {
  if (!is_on()) spdlog::info("the job may end soon, so `close` waits for the backing store");
  until_ = std::max(until_.load(), Clock::now() + length);
}

Task<> Endgame::declare(Duration length) {
  extend(length);
  Ending ending;
  ending.set_seconds(length / 1s);
  std::ignore = co_await cluster_.call(Rank{cluster_.epoch().sequencer()}, ending, kLongestTelling);
}

Async<> Endgame::on_ending(const Ending& ending) {
  const Duration length = ending.seconds() * 1s;
  extend(length);
  // All nodes may get the same signal, and all need hear of it only once.
  if (ending.relayed() || relayed_until_ > Clock::now() + length / 2) co_return Result<>{};
  relayed_until_ = Clock::now() + length;
  Ending relayed = ending;
  relayed.set_relayed(true);
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    std::ignore = co_await cluster_.call(rank, relayed, cluster_.peer_timeout());
  });
  co_return Result<>{};
}

}  // namespace cistern
