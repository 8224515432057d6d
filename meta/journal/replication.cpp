#include "meta/journal/replication.hpp"

namespace cistern::meta {
namespace {

constexpr Duration kLongestUnflushed = 50ms;

}  // namespace

Replication::Replication(Cluster& cluster, const Heartbeats& heartbeats, Journal& journal, LogWriter& log)
    : cluster_(cluster),
      heartbeats_(heartbeats),
      journal_(journal),
      log_(log),
      turn_(cluster.loop(), 1),
      turn_ended_(cluster.loop()) {
  cluster.rpc().serve(this, &Replication::on_replicate);
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void Replication::start_epoch(const Epoch& before) {
  const Epoch& epoch = cluster_.epoch();
  if (epoch.term() != before.term()) last_number_ = replicated_ = synced_ = 0;
  journal_.set_replicated(epoch.members_size() > 1);
  follower_ = epoch.has_follower() ? std::optional(Rank{epoch.follower()}) : std::nullopt;
}

Replicate Replication::next_request(std::string batch, bool sync) {
  Replicate request;
  request.set_batch(std::move(batch));
  request.set_sync(sync);
  request.set_term(cluster_.epoch().term());
  request.set_number(++last_number_);
  return request;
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
  const auto deliver = [&](std::string batch, bool sync) -> Async<> {
    if (!cluster_.is_sequencer()) co_return fail(ErrorKind::kWrongNode);
    CO_TRY(journal_.database().health());
    const Replicate request = next_request(std::move(batch), sync);
    co_return co_await cluster_.call(rank, request, cluster_.peer_timeout());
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
    CO_TRY(co_await deliver(page.SerializeAsString(), false));
  }
  for (std::vector<std::string> meanwhile; !(meanwhile = journal_.take_unreplicated()).empty();) {
    for (std::string& batch : meanwhile) CO_TRY(co_await deliver(std::move(batch), false));
  }
  co_return co_await deliver(last.SerializeAsString(), true);
}

Async<> Replication::flush(bool sync) {
  const uint64_t last = log_.hurry();
  CO_TRY(co_await replicate(last, sync));
  co_return co_await log_.flush(last, sync);
}

void Replication::flush_soon() {
  if (!follower_ || std::exchange(will_flush_, true)) return;
  cluster_.loop().spawn([this]() -> Task<> {
    co_await cluster_.loop().sleep(kLongestUnflushed);
    will_flush_ = false;
    if (cluster_.is_sequencer())
      std::ignore = co_await flush(false);  // The errors are sticky, or end the term.
  });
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
  std::vector<std::string> batches = journal_.take_unreplicated();
  if (sync && batches.empty()) batches.emplace_back();
  for (std::string& batch : batches) {
    const bool is_last = &batch == &batches.back();
    CO_TRY(co_await send(next_request(std::move(batch), sync && is_last)));
  }
  replicated_ = last;
  if (sync) synced_ = last;
  co_return Result<>{};
}

// A follower that fails is never passed over, since it may be about to take this node's place.
Async<> Replication::send(Replicate request) {
  for (Backoff backoff(1ms, heartbeats_.interval());
       cluster_.is_sequencer() && cluster_.epoch().term() == request.term();) {
    if (!follower_) co_return Result<>{};
    const auto copied = co_await cluster_.call(*follower_, request, kNoDeadline);
    if (copied) co_return copied;
    if (follower_) co_await cluster_.epoch_changed().wait(backoff.next());
  }
  co_return fail(ErrorKind::kWrongNode);
}

Async<> Replication::on_replicate(const Replicate& request) {
  const Epoch& epoch = cluster_.epoch();
  if (!cluster_.is_member(cluster_.self()) || cluster_.is_sequencer() || request.term() != epoch.term() ||
      heartbeats_.is_revoked(Rank{epoch.sequencer()})) {
    co_return fail(ErrorKind::kWrongNode);
  }
  if (request.number() > last_number_) {
    Batch batch;
    if (!batch.ParseFromString(request.batch())) co_return fail(EPROTO, "malformed rows of the journal");
    CO_TRY(journal_.database().write(std::move(batch)));
    last_number_ = request.number();
  }
  co_return co_await log_.flush(log_.hurry(), request.sync());
}

}  // namespace cistern::meta
