#include "fs/drain/sync_barrier.hpp"

namespace cistern {

SyncBarrier::SyncBarrier(Cluster& cluster, Sequencer& sequencer, Ledger& ledger, Custody& custody)
    : cluster_(cluster), sequencer_(sequencer), ledger_(ledger), custody_(custody), turn_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &SyncBarrier::on_sync);
}

Async<JobSynced> SyncBarrier::on_sync(const SyncJob& /*request*/) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  const Seq upto = ledger_.last_seq();
  CO_LET(const bool is_whole, co_await sync_data(upto));
  CO_TRY(co_await sequencer_.sync(upto));
  JobSynced synced;
  synced.set_whole(is_whole);
  co_return synced;
}

Async<bool> SyncBarrier::sync_data(Seq upto) {
  const uint64_t term = cluster_.epoch().term();
  const auto is_deposed = [&] { return !cluster_.is_sequencer() || cluster_.epoch().term() != term; };
  const auto turn = co_await turn_.acquire();
  for (std::set<Custody::Holding> tried;;) {
    while (!is_deposed() && !custody_.is_complete()) co_await sequencer_.progressed().wait();
    if (is_deposed()) co_return fail(kWrongNode);

    const auto unsynced = custody_.unsynced();
    std::map<Seq, Custody::Holding> asked;
    for (const auto& [seq, holding] : unsynced) {
      if (!tried.contains(holding)) asked.try_emplace(seq, holding);
    }
    if (asked.empty() || asked.begin()->first > upto)
      co_return unsynced.empty() || unsynced.begin()->first > upto;
    std::vector<Custody::Holding> holdings;
    for (const auto& [seq, holding] : asked) tried.insert(holdings.emplace_back(holding));
    co_await custody_.sync(std::move(holdings));
  }
}

}  // namespace cistern
