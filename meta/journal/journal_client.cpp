#include "meta/journal/journal_client.hpp"

namespace cistern::meta {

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
  auto changed = co_await cluster_.call_sequencer<Changed>(change);
  waiting_.erase(request_id.number());
  free_slots_.insert(request_id.slot());
  co_return changed;
}

}  // namespace cistern::meta
