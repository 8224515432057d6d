#include "fs/drain/conflict/external_change_detector.hpp"

#include "meta/ops/transaction.hpp"

namespace cistern::fs {

ExternalChangeDetector::ExternalChangeDetector(Term& term, Sequencer& sequencer, const Journal& journal,
                                               const BackingTree& tree, ListingSource& source)
    : sequencer_(sequencer), journal_(journal), tree_(tree), source_(source) {
  term.serve_without_lease(this, &ExternalChangeDetector::on_verify);
}

std::optional<Entry> ExternalChangeDetector::settled(const DentryKey& place) const {
  auto named = journal_.named(place);

  if (!named || journal_.pending().contains(named->seq())) return std::nullopt;
  if (named->removed()) return named;
  const auto published = tree_.present(FileId{link_of(*named)});
  if (journal_.is_draining(id_of(*named)) || !published || is_stand_in(*published)) return std::nullopt;
  return named;
}

bool ExternalChangeDetector::differs(const Entry& named, Change::Observe& observed) const {
  if (named.removed()) return observed.has_found();
  // Uploads change a directory's time, and the drain makes one again that it needs.
  const bool in_use = is_directory(named) && (!journal_.pending().empty() || journal_.has_unlinked_names());
  if (!observed.has_found()) return !in_use;
  Entry& found = *observed.mutable_found();
  // Names may have drained as copies, or have gone and be yet to be checked.
  if (named.linked()) found.set_links(std::max(found.links(), journal_.count_names(id_of(named))));
  if (in_use && is_directory(found)) found.set_mtime(named.mtime());
  const Entry published = tree_.present(FileId{link_of(named)}).value_or(named);
  if (published.diverged() || found.base().identity() != published.base().identity() ||
      !looks_like(found, named))
    return true;
  return is_file(found) && !named.linked() && !same_version(found.base(), published.base());
}

Async<> ExternalChangeDetector::verify(const AncestorChain& directory, const DentryKey& place) {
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
  co_return co_await sequencer_.submit_internal(std::move(change));
}

std::optional<AncestorChain> ExternalChangeDetector::chain_of(FileId directory) const {
  AncestorChain chain;
  for (auto above = journal_.object(directory); above; above = journal_.object(parent_of(*above))) {
    if (above->removed()) return std::nullopt;
    *chain.add_links() = *above;
  }
  return chain;
}

// Under a name that the journal has.
Async<> ExternalChangeDetector::verify_linked(FileId file) {
  const auto link = journal_.find_link(file, [](const Entry& name) { return !name.removed(); });
  const auto directory = link ? chain_of(parent_of(*link)) : std::nullopt;
  if (!link || !directory) co_return Result<>{};
  co_return co_await verify(*directory, dentry_of(*link));
}

Async<> ExternalChangeDetector::revert(DentryKey place) {
  const auto directory = chain_of(place.first);
  if (!directory) co_return Result<>{};
  const auto named = journal_.named(place);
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
  observed.set_seq(journal_.named(place).value_or(*named).seq());
  observed.set_reverts(true);
  if (found) *observed.mutable_found() = *found;
  co_return co_await sequencer_.submit_internal(std::move(change));
}

Async<ForgetNames> ExternalChangeDetector::on_verify(const Verify& request) {
  ForgetNames pruned;
  for (const Entry& entry : request.entries()) {
    if (entry.removed() && journal_.is_untouched(dentry_of(entry))) *pruned.add_names() = entry;
    CO_TRY(co_await verify(request.directory(), dentry_of(entry)));
    if (entry.linked() && !journal_.named(dentry_of(entry))) CO_TRY(co_await verify_linked(id_of(entry)));
  }
  co_return pruned;
}

}  // namespace cistern::fs
