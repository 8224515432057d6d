#include "daemon/succession.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

// At a job's end all nodes leave at once, and roles need not pass from one leaver to the next.
constexpr Duration kBatchWindow = 50ms;

}  // namespace

Succession::Succession(Cluster& cluster, Sequencer& sequencer, Replication& replication, Drain& drain,
                       JobDirectory& directory, BlockingPool& pool)
    : cluster_(cluster),
      sequencer_(sequencer),
      replication_(replication),
      drain_(drain),
      directory_(directory),
      pool_(pool),
      turn_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &Succession::on_leave);
}

Async<> Succession::leave() {
  Leave request;
  request.set_rank(raw(cluster_.self()));
  auto left = co_await cluster_.call_sequencer(request, kNoDeadline);
  // The others' data depends on this node until the burst that it is publishing gets through.
  while (failed_with(left, EBUSY)) left = co_await cluster_.call_sequencer(request, kNoDeadline);
  if (!cluster_.is_member(cluster_.self())) co_return Result<>{};
  if (!left || cluster_.epoch().members_size() > 1) co_return left;
  CO_TRY(co_await drain_.suspend());
  co_await pool_.run([this] { directory_.remove(); });
  co_return Result<>{};
}

Async<> Succession::on_leave(const Leave& request) {
  const Rank leaver{request.rank()};
  leavers_.insert(leaver);
  const auto turn = co_await turn_.acquire();
  if (!cluster_.is_member(leaver) && cluster_.epoch().number() > 0) co_return Result<>{};
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  if (cluster_.epoch().members_size() == 1) co_return Result<>{};
  co_await cluster_.loop().sleep(kBatchWindow);

  std::set<Rank> leaving = leavers_;
  // When all are leaving, the sequencer goes last.
  if (without(cluster_.epoch(), leaving).members().empty()) leaving.erase(cluster_.self());
  const Epoch next = without(cluster_.epoch(), leaving);
  Result<> changed;
  if (leaving.contains(cluster_.self())) changed = co_await drain_.suspend();
  const bool held_up = !changed;
  if (changed) changed = co_await change_epoch(next);
  if (sequencer_.in_office()) replication_.follow_epoch();
  sequencer_.resume();
  drain_.resume();
  if (changed) co_return Result<>{};
  leavers_.erase(leaver);
  co_return fail(held_up ? EBUSY : EIO, "{}", changed.error().text());
}

Async<> Succession::change_epoch(const Epoch& next) {
  // Both are named only once they hold the journal.
  CO_TRY(co_await replication_.add_follower(Rank{next.sequencer()}));
  if (next.has_follower()) CO_TRY(co_await replication_.add_follower(Rank{next.follower()}));
  // Before the pause, so that a slow backing store holds up no write.
  CO_TRY(co_await pool_.run([&] { return directory_.claim_epoch(next); }));
  co_await sequencer_.pause();
  CO_TRY(co_await replication_.flush(false));
  // It has been dropped if it missed a batch.
  CO_TRY(co_await replication_.add_follower(Rank{next.sequencer()}));
  CO_TRY(co_await sequencer_.prepare_homes(next));
  co_await announce(next);
  co_return Result<>{};
}

// The next sequencer hears last, since it may make changes at once, which no former home must outlive.
Task<> Succession::announce(const Epoch& next) {
  Announce request;
  *request.mutable_epoch() = next;
  const Epoch present = cluster_.epoch();
  const auto tell = [&](const Member& member) -> Async<> {
    const auto told = co_await cluster_.rpc().call(member.address(), request, cluster_.peer_timeout());
    if (!told) spdlog::warn("rank {} missed epoch {}: {}", member.rank(), next.number(), told.error().text());
    co_return Result<>{};
  };
  std::vector<Member> others(present.members().begin(), present.members().end());
  std::erase_if(others, [&](const Member& member) { return member.rank() == next.sequencer(); });
  std::ignore = co_await for_each_concurrently(cluster_.loop(), others.size(), 64,
                                               [&](size_t index) { return tell(others[index]); });
  std::ignore = co_await tell(*find_member(next, Rank{next.sequencer()}));
}

}  // namespace cistern
