#include "meta/journal/submitter.hpp"

namespace cistern {

Async<Changed> Submitter::submit(Change change) {
  change.set_origin(raw(cluster_.self()));
  Ticket& ticket = *change.mutable_ticket();
  ticket.set_cache(cluster_.process().cache());
  ticket.set_start(cluster_.process().start());
  ticket.set_number(++last_ticket_);
  waiting_.insert(ticket.number());
  ticket.set_oldest(*waiting_.begin());
  auto changed = co_await cluster_.call_sequencer<Changed>(change);
  waiting_.erase(ticket.number());
  co_return changed;
}

}  // namespace cistern
