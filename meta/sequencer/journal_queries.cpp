#include "meta/sequencer/journal_queries.hpp"

namespace cistern::meta {
namespace {

// Whether the file on the backing store still has the bytes that a reader of `asked` expects there.
bool can_be_read_as(const Entry& file, const Entry& asked) {
  return file.generation() == asked.generation() &&
         (!asked.has_base() || (file.content().kept() > 0 && file.base().serial() == asked.base().serial()));
}

}  // namespace

JournalQueries::JournalQueries(Term& term, const Journal& journal, Replication& replication)
    : cluster_(term.cluster()), journal_(journal), replication_(replication) {
  term.serve(this, &JournalQueries::on_read_changes);
  term.serve(this, &JournalQueries::on_describe);
  term.serve(this, &JournalQueries::on_locate);
}

Async<History> JournalQueries::on_read_changes(const ReadChanges& request) {
  constexpr size_t kPageEntries = 1024;
  // Later changes must go to the node that asks.
  if (request.epoch() != cluster_.epoch().number()) co_return fail(ErrorKind::kWrongNode);
  History page;
  page.set_seq(journal_.last_seq());
  for (Entry& entry : journal_.names_in(FileId{request.directory()}, request.from(), kPageEntries))
    *page.add_entries() = std::move(entry);
  CO_TRY(journal_.database().health());
  // Nobody may see a change that a crash could undo.
  if (!page.entries().empty()) CO_TRY(co_await replication_.flush(false));
  co_return page;
}

Async<Entry> JournalQueries::on_describe(const Describe& request) {
  auto entry = journal_.object(FileId{request.id()});
  if (!entry) co_return fail(ESTALE);
  co_return std::move(*entry);
}

Async<Located> JournalQueries::on_locate(const Locate& request) {
  if (request.chain().links().empty()) co_return fail(EPROTO, "nothing to locate");
  const Entry& asked = request.chain().links(0);
  const auto object = journal_.object(id_of(asked));
  const bool touched = object && object->seq() != 0;
  if (touched && is_file(asked) && !can_be_read_as(*object, asked)) co_return fail(ESTALE);
  auto there = touched ? journal_.backing_location(id_of(asked)) : asked;
  // The caller may have found a name of a linked file that the journal has never heard of.
  if (!there && object->linked() && !object->removed() && object->has_base()) {
    there = asked;
    *there->mutable_base() = object->base();
  }
  if (!there) co_return fail(ENOENT);
  if (there->diverged() && there->base().identity() != asked.base().identity()) co_return fail(ESTALE);

  Located located;
  *located.mutable_published() = touched ? there->base() : journal_.fingerprint_after_copies(asked);
  located.set_untouched(!touched && located.published().identity() == asked.base().identity());
  located.set_draining(journal_.may_move(*there, request.chain()));
  located.set_in_flux(touched && (journal_.is_draining(id_of(asked)) || object->linked()));
  if (id_of(asked) == kRoot) co_return located;
  CO_LET(const auto path, journal_.published_path(parent_of(*there), request.chain()));
  for (const std::string& name : path) located.add_path(name);
  located.add_path(there->name());
  co_return located;
}

}  // namespace cistern::meta
