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
  JobSynced synced;
  {
    const auto turn = co_await turn_.acquire();
    CO_LET(const bool is_whole, co_await sync_data(upto));
    CO_TRY(co_await sequencer_.note_synced(upto, replicas_.unsynced_records()));
    synced.set_whole(is_whole);
  }
  CO_TRY(co_await sequencer_.sync());
  co_return synced;
}

Async<bool> SyncBarrier::sync_data(Seq upto) {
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
    for (const auto& [seq, holding] : asked) tried.insert(holdings.emplace_back(holding));
    co_await tracker_.sync(std::move(holdings));
  }
}

}  // namespace cistern::fs
