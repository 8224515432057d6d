#include "fs/drain/conflict/observer.hpp"

#include "meta/ops/ruling.hpp"

namespace cistern {

Observer::Observer(Term& term, Sequencer& sequencer, const Ledger& ledger, const StoreTree& tree,
                   ListingSource& source)
    : sequencer_(sequencer), ledger_(ledger), tree_(tree), source_(source) {
  term.serve_without_lease(this, &Observer::on_verify);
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
  const bool in_use = is_directory(named) && (!ledger_.pending().empty() || ledger_.has_graves());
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
  co_return co_await sequencer_.decree(std::move(change));
}

std::optional<Chain> Observer::chain_of(FileId directory) const {
  Chain chain;
  for (auto above = ledger_.object(directory); above; above = ledger_.object(parent_of(*above))) {
    if (above->removed()) return std::nullopt;
    *chain.add_links() = *above;
  }
  return chain;
}

// Under a name that the ledger has.
Async<> Observer::verify_linked(FileId file) {
  const auto link = ledger_.find_link(file, [](const Entry& name) { return !name.removed(); });
  const auto directory = link ? chain_of(parent_of(*link)) : std::nullopt;
  if (!link || !directory) co_return Result<>{};
  co_return co_await verify(*directory, place_of(*link));
}

Async<> Observer::revert(Place place) {
  const auto directory = chain_of(place.first);
  if (!directory) co_return Result<>{};
  const auto named = ledger_.named(place);
  if (!named) co_return Result<>{};
  Result<Entry> found = fail(ENOENT);
  if (tree_.present(place.first)) found = co_await source_.find(*directory, place.second);
  if (!found && found.error().code != ENOENT && found.error().code != ESTALE &&
      found.error().code != ENAMETOOLONG)
    co_return Failure(found.error());

  Change change;
  Change::Observe& observed = *change.mutable_observe();
  observed.set_parent(raw(place.first));
  observed.set_name(place.second);
  observed.set_seq(ledger_.named(place)->seq());
  observed.set_reverts(true);
  if (found) *observed.mutable_found() = *found;
  co_return co_await sequencer_.decree(std::move(change));
}

Async<> Observer::on_verify(const Verify& request) {
  for (const Entry& entry : request.entries()) {
    CO_TRY(co_await verify(request.directory(), place_of(entry)));
    if (entry.linked() && !ledger_.named(place_of(entry))) CO_TRY(co_await verify_linked(id_of(entry)));
  }
  co_return Result<>{};
}

}  // namespace cistern
