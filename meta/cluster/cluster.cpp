#include "meta/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

namespace cistern {

Cluster::Cluster(Loop& loop, Rpc& rpc, Rank self, Duration peer_timeout)
    : loop_(loop), rpc_(rpc), self_(self), peer_timeout_(peer_timeout), epoch_changed_(loop) {
  rpc.serve(this, &Cluster::on_announce);
}

void Cluster::adopt(const Epoch& epoch) {
  if (epoch.number() <= epoch_.number()) return;
  epoch_ = epoch;
  spdlog::info("epoch {}: {} members, sequencer {}", epoch.number(), epoch.members_size(), epoch.sequencer());
  epoch_changed_.notify_all();
}

std::vector<Rank> Cluster::ranks() const {
  std::vector<Rank> found;
  for (const Member& member : epoch_.members()) found.push_back(Rank{member.rank()});
  return found;
}

Task<> Cluster::on_each(std::vector<Rank> ranks, std::function<Task<>(Rank)> work) {
  std::ignore = co_await for_each_concurrently(loop_, ranks.size(), 64, [&](size_t index) -> Async<> {
    co_await work(ranks[index]);
    co_return Result<>{};
  });
}

Rank Cluster::holder(Role role) const { return role ? home_of(epoch_, *role) : Rank{epoch_.sequencer()}; }

Task<bool> Cluster::worth_retrying(Role role, Rank asked, int error, Instant give_up) {
  if (error != kWrongNode && error != EHOSTUNREACH) co_return false;
  if (holder(role) == asked) co_await epoch_changed_.wait(10ms);
  co_return holder(role) != asked || (error == kWrongNode && Clock::now() < give_up);
}

Async<> Cluster::on_announce(const Announce& announce) {
  adopt(announce.epoch());
  co_return Result<>{};
}

}  // namespace cistern
