#include "meta/journal/replication.hpp"

#include <spdlog/spdlog.h>

namespace cistern {

Replication::Replication(Cluster& cluster, Ledger& ledger, BlockingPool& disk)
    : cluster_(cluster), ledger_(ledger), disk_(disk), turn_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &Replication::on_batch);
}

void Replication::follow_epoch() {
  followers_.clear();
  if (cluster_.epoch().has_follower()) followers_.insert(Rank{cluster_.epoch().follower()});
}

Async<> Replication::add_follower(Rank rank) {
  const auto turn = co_await turn_.acquire();
  if (rank == cluster_.self() || followers_.contains(rank)) co_return Result<>{};
  // Rows written during the copy are sent again by the next flush.
  std::string next;
  for (bool first = true, more = true; more; first = false) {
    Batch page;
    page.set_replaces_all(first);
    size_t bytes = 0;
    more = false;
    ledger_.database().scan({}, next, [&](std::string_view key, std::string_view value) {
      if (bytes > kBulkSize) {
        next = key;
        more = true;
        return false;
      }
      Batch::Row& row = *page.add_rows();
      row.set_key(std::string(key));
      row.set_value(std::string(value));
      bytes += key.size() + value.size();
      return true;
    });
    CO_TRY(ledger_.database().health());
    CO_TRY(co_await cluster_.call(rank, page, cluster_.peer_timeout()));
  }
  followers_.insert(rank);
  co_return Result<>{};
}

Async<> Replication::flush(bool sync) {
  co_await send_unreplicated(sync);
  if (sync) CO_TRY(co_await disk_.run([this] { return ledger_.database().sync(); }));
  co_return Result<>{};
}

Task<> Replication::send_unreplicated(bool sync) {
  const auto turn = co_await turn_.acquire();
  Batch batch = ledger_.take_unreplicated();
  batch.set_sync(sync);
  if (batch.rows().empty() && !sync) co_return;
  for (const Rank rank : std::set(followers_)) {
    const auto copied = co_await cluster_.call(rank, batch, cluster_.peer_timeout());
    if (copied) continue;
    spdlog::warn("rank {} no longer holds a copy of the journal: {}", raw(rank), copied.error().text());
    followers_.erase(rank);
  }
}

Async<> Replication::on_batch(const Batch& batch) {
  CO_TRY(ledger_.database().write(batch));
  if (batch.sync()) CO_TRY(co_await disk_.run([this] { return ledger_.database().sync(); }));
  co_return Result<>{};
}

}  // namespace cistern
