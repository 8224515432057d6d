#include "fs/drain/pacing/preemption_mode.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

constexpr Duration kLongestTelling = 1s;

}  // namespace

PreemptionMode::PreemptionMode(Cluster& cluster) : cluster_(cluster) {
  cluster.rpc().serve(this, &PreemptionMode::on_ending);
}

void PreemptionMode::extend(Duration length) {
  if (!is_on()) spdlog::info("the job may end soon, so `close` waits for the backing store");
  until_ = std::max(until_.load(), Clock::now() + length);
}

Task<> PreemptionMode::declare(Duration length) {
  extend(length);
  Ending ending;
  ending.set_seconds(length / 1s);
  std::ignore = co_await cluster_.call(Rank{cluster_.epoch().sequencer()}, ending, kLongestTelling);
}

Async<> PreemptionMode::on_ending(const Ending& ending) {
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

}  // namespace cistern::fs
