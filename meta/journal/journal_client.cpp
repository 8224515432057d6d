#include "meta/journal/journal_client.hpp"

namespace cistern::meta {
namespace {

constexpr Duration kGatheringTime = 5ms;

}  // namespace

Async<Changed> JournalClient::submit(Change change) {
  change.set_origin(raw(cluster_.self()));
  RequestId& request_id = *change.mutable_request_id();
  request_id.set_cache(cluster_.process().cache());
  request_id.set_start(cluster_.process().start());
  request_id.set_number(++last_request_id_);
  request_id.set_slot(free_slots_.empty() ? waiting_.size()
                                          : free_slots_.extract(free_slots_.begin()).value());
  waiting_.insert(request_id.number());
  request_id.set_oldest(*waiting_.begin());
  // On a single node it would save no message, and not every change waits for the log.
  const auto carried = cluster_.epoch().config().nodes() > 1 ? std::exchange(gathered_, nullptr) : nullptr;
  if (carried) {
    *change.mutable_confirms() = carried->request.others();
    carried->is_carried = true;
  }
  auto changed = co_await cluster_.call_sequencer<Changed>(change);
  if (carried) {
    carried->is_carried = false;
    // Only a change that was made has been logged.
    if (changed && changed->seq() != 0) carried->outcome.emplace();
    carried->changed.notify_all();
  }
  waiting_.erase(request_id.number());
  free_slots_.insert(request_id.slot());
  co_return changed;
}

Async<> JournalClient::confirm(Seq seq) {
  const bool is_first = !gathered_;
  if (is_first) gathered_ = std::make_shared<Confirmations>(AsyncCondVar(cluster_.loop()));
  const std::shared_ptr<Confirmations> own = gathered_;
  own->request.add_others(seq);
  if (is_first) co_await deliver(own);
  while (!own->outcome) co_await own->changed.wait();
  co_return *own->outcome;
}

Task<> JournalClient::deliver(std::shared_ptr<Confirmations> confirmations) {
  co_await confirmations->changed.wait(kGatheringTime);
  while (confirmations->is_carried) co_await confirmations->changed.wait();
  if (confirmations->outcome) co_return;
  if (gathered_ == confirmations) gathered_.reset();
  confirmations->outcome = co_await cluster_.call_sequencer(confirmations->request);
  confirmations->changed.notify_all();
}

}  // namespace cistern::meta
