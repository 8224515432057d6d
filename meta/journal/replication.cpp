#include "meta/journal/replication.hpp"

namespace cistern::meta {

Replication::Replication(Cluster& cluster, const Heartbeats& heartbeats, Journal& journal, LogWriter& log)
    : cluster_(cluster),
      heartbeats_(heartbeats),
      journal_(journal),
      log_(log),
      turn_(cluster.loop(), 1),
      turn_ended_(cluster.loop()) {
  cluster.rpc().serve(this, &Replication::on_batch);
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void Replication::start_epoch(const Epoch& before) {
  const Epoch& epoch = cluster_.epoch();
  if (epoch.term() != before.term()) last_number_ = replicated_ = synced_ = 0;
  journal_.set_replicated(epoch.members_size() > 1);
  follower_ = epoch.has_follower() ? std::optional(Rank{epoch.follower()}) : std::nullopt;
}

void Replication::number(Batch& batch) {
  batch.set_term(cluster_.epoch().term());
  batch.set_number(++last_number_);
}

Async<> Replication::recruit(Rank rank) {
  const auto turn = co_await turn_.acquire();
  follower_.reset();
  std::ignore = journal_.take_unreplicated();
  const auto copied = co_await copy_journal(rank);
  if (copied) follower_ = rank;
  turn_ended_.notify_all();
  co_return copied;
}

Async<> Replication::copy_journal(Rank rank) {
  const auto deliver = [&](Batch& batch) -> Async<> {
    if (!cluster_.is_sequencer()) co_return fail(ErrorKind::kWrongNode);
    CO_TRY(journal_.database().health());
    number(batch);
    co_return co_await cluster_.call(rank, batch, cluster_.peer_timeout());
  };

  // The row that says that a journal is whole goes last.
  Batch last;
  std::string next;
  for (bool first = true, more = true; more; first = false) {
    Batch page;
    page.set_replaces_all(first);
    size_t bytes = 0;
    more = false;
    journal_.database().scan({}, next, [&](std::string_view key, std::string_view value) {
      if (bytes > kBulkSize) {
        next = key;
        more = true;
        return false;
      }
      Batch::Row& row = *(Journal::is_epoch_row(key) ? last : page).add_rows();
      row.set_key(std::string(key));
      row.set_value(std::string(value));
      bytes += key.size() + value.size();
      return true;
    });
    CO_TRY(co_await deliver(page));
  }
  for (std::vector<Batch> meanwhile; !(meanwhile = journal_.take_unreplicated()).empty();) {
    for (Batch& batch : meanwhile) CO_TRY(co_await deliver(batch));
  }
  last.set_sync(true);
  co_return co_await deliver(last);
}

Async<> Replication::flush(bool sync) {
  const uint64_t last = log_.hurry();
  CO_TRY(co_await replicate(last, sync));
  co_return co_await log_.flush(last, sync);
}

Async<> Replication::replicate(uint64_t last, bool sync) {
  const auto is_done = [&] { return (sync ? synced_ : replicated_) >= last; };
  while (turn_.is_taken() && !is_done()) co_await turn_ended_.wait();
  if (!cluster_.is_sequencer()) co_return fail(ErrorKind::kWrongNode);
  if (is_done()) co_return Result<>{};
  const auto turn = co_await turn_.acquire();
  const auto sent = co_await send_unreplicated(sync);
  turn_ended_.notify_all();
  co_return sent;
}

Async<> Replication::send_unreplicated(bool sync) {
  const uint64_t last = journal_.database().last_staged();
  std::vector<Batch> batches = journal_.take_unreplicated();
  if (sync) (batches.empty() ? batches.emplace_back() : batches.back()).set_sync(true);
  for (Batch& batch : batches) CO_TRY(co_await send(batch));
  replicated_ = last;
  if (sync) synced_ = last;
  co_return Result<>{};
}

// A follower that fails is never passed over, since it may be about to take this node's place.
Async<> Replication::send(Batch& batch) {
  number(batch);
  for (Backoff backoff(1ms, heartbeats_.interval());
       cluster_.is_sequencer() && cluster_.epoch().term() == batch.term();) {
    if (!follower_) co_return Result<>{};
    const auto copied = co_await cluster_.call(*follower_, batch, kNoDeadline);
    if (copied) co_return copied;
    if (follower_) co_await cluster_.epoch_changed().wait(backoff.next());
  }
  co_return fail(ErrorKind::kWrongNode);
}

Async<> Replication::on_batch(const Batch& batch) {
  const Epoch& epoch = cluster_.epoch();
  if (!cluster_.is_member(cluster_.self()) || cluster_.is_sequencer() || batch.term() != epoch.term() ||
      heartbeats_.is_revoked(Rank{epoch.sequencer()})) {
    co_return fail(ErrorKind::kWrongNode);
  }
  if (batch.number() > last_number_) CO_TRY(journal_.database().write(batch));
  last_number_ = std::max(last_number_, batch.number());
  co_return co_await log_.flush(log_.hurry(), batch.sync());
}

}  // namespace cistern::meta
