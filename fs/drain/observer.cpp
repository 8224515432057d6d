#include "fs/drain/observer.hpp"

#include "meta/journal/ruling.hpp"

namespace cistern {

Observer::Observer(Cluster& cluster, const Ledger& ledger, const StoreTree& tree, ListingSource& source)
    : cluster_(cluster), ledger_(ledger), tree_(tree), source_(source) {
  cluster.rpc().serve(this, &Observer::on_verify);
}

std::optional<Entry> Observer::settled(const Place& place) const {
  auto named = ledger_.named(place);

  if (!named || ledger_.pending().contains(named->seq())) return std::nullopt;
  if (named->removed()) return named;
  const auto landed = tree_.present(FileId{link_of(*named)});
  if (ledger_.is_draining(id_of(*named)) || !landed || is_stand_in(*landed)) return std::nullopt;
  return named;
}

bool Observer::differs(const Entry& named, Change::Observe& observed) const {
  if (named.removed()) return observed.has_found();
  // Uploads change a directory's time, and the drain makes one again that it needs.
  const bool in_use = is_directory(named) && (!ledger_.pending().empty() || !ledger_.graves().empty());
  if (!observed.has_found()) return !in_use;
  Entry& found = *observed.mutable_found();
  // Names may have drained as copies, or have gone and be yet to be checked.
  if (named.linked()) found.set_links(std::max(found.links(), ledger_.count_names(id_of(named))));
  if (in_use && is_directory(found)) found.set_mtime(named.mtime());
  const Entry landed = tree_.present(FileId{link_of(named)}).value_or(named);
  if (landed.diverged() || found.base().identity() != landed.base().identity() || !looks_like(found, named))
    return true;
  return is_file(found) && !named.linked() && !same_version(found.base(), landed.base());
}

Async<> Observer::verify(const Chain& directory, const Place& place) {
  const auto before = settled(place);
  if (!before) co_return Result<>{};
  const auto found = co_await source_.find(directory, place.second);
  if (!found && found.error().code != ENOENT)
    co_return failed_with(found, ESTALE) ? Result<>{} : Failure(found.error());
  const auto named = settled(place);
  if (!named || named->seq() != before->seq()) co_return Result<>{};

  Change change;
  Change::Observe& observed = *change.mutable_observe();
  observed.set_parent(raw(place.first));
  observed.set_name(place.second);
  observed.set_seq(named->seq());
  if (found) *observed.mutable_found() = *found;
  if (!differs(*named, observed)) co_return Result<>{};
  change.set_origin(raw(cluster_.self()));
  change.set_time(file_time_now());
  CO_TRY(co_await cluster_.call_sequencer<Changed>(change, 10 * cluster_.peer_timeout()));
  co_return Result<>{};
}

Async<> Observer::on_verify(const Verify& request) {
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  for (const Entry& entry : request.entries()) CO_TRY(co_await verify(request.directory(), place_of(entry)));
  co_return Result<>{};
}

}  // namespace cistern
