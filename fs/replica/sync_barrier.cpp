#include "fs/replica/sync_barrier.hpp"

namespace cistern::fs {

SyncBarrier::SyncBarrier(Term& term, Sequencer& sequencer, Journal& journal, ReplicaMap& replicas,
                         ReplicaTracker& tracker)
    : term_(term),
      sequencer_(sequencer),
      journal_(journal),
      replicas_(replicas),
      tracker_(tracker),
      turn_(term.loop(), 1) {
  term.serve(this, &SyncBarrier::on_sync);
}

Async<JobSynced> SyncBarrier::on_sync(const SyncJob& /*request*/) {
  const Seq upto = journal_.last_seq();
  std::set<Seq> attempted;
  CO_LET(const bool is_whole, co_await sync_data(upto, attempted));
  // A node may have lost its power just then. Its loss must not hold back what an earlier `fsync` covered.
  const auto missed = std::ranges::find_if(attempted, [this](Seq seq) { return replicas_.is_unsynced(seq); });
  CO_TRY(co_await sequencer_.sync(missed == attempted.end() ? upto : std::min(upto, *missed - 1)));
  JobSynced synced;
  synced.set_whole(is_whole);
  co_return synced;
}

Async<bool> SyncBarrier::sync_data(Seq upto, std::set<Seq>& attempted) {
  const auto turn = co_await turn_.acquire();
  for (std::set<Holding> tried;;) {
    while (term_.is_active() && !replicas_.is_complete()) co_await sequencer_.progressed().wait();
    if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);

    const auto unsynced = replicas_.unsynced();
    std::map<Seq, Holding> asked;
    for (const auto& [seq, holding] : unsynced) {
      if (!tried.contains(holding)) asked.try_emplace(seq, holding);
    }
    if (asked.empty() || asked.begin()->first > upto)
      co_return unsynced.empty() || unsynced.begin()->first > upto;
    std::vector<Holding> holdings;
    for (const auto& [seq, holding] : asked) {
      attempted.insert(seq);
      tried.insert(holdings.emplace_back(holding));
    }
    co_await tracker_.sync(std::move(holdings));
  }
}

}  // namespace cistern::fs
