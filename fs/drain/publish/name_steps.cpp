#include "fs/drain/publish/name_steps.hpp"

#include <fcntl.h>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern {

Async<> NameSteps::make(const Step& step, Entry& landed) {
  if (is_file(landed)) {
    landed.set_removed(true);
    landed.set_content_seq(0);
    co_return Result<>{};
  }
  auto made = co_await make_in_place(step, landed);
  if (!policy_.is_contested(step, made)) co_return made;
  const Place place = place_of(landed);
  landed.set_name(tree_.hidden_name(StoreTree::Hiding::kBuilt, landed.id()));
  CO_TRY(co_await make_in_place(step, landed));
  CO_LET(const auto arrival,
         co_await conflicts_.take_name(Conflicts::claim_of(step, landed, place), std::nullopt));
  if (arrival) *landed.mutable_base() = *arrival;
  move_to(landed, place);
  co_return Result<>{};
}

Async<> NameSteps::make_in_place(const Step& step, Entry& landed) {
  const std::string hidden = tree_.hidden_name(StoreTree::Hiding::kBuilt, landed.id());
  Entry wanted = landed;
  wanted.set_target(links_.on_store(landed.target()));
  CO_TRY(co_await tree_.in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
    auto found = directory.stat(landed.name());
    if (!failed_with(found, ENOENT)) found = directory.stat_afresh(landed.name());

    const bool fresh = failed_with(found, ENOENT);
    if (fresh) {
      if (step.kind == Step::Kind::kMakeHidden) landed.set_name(hidden);
      if (auto made = directory.make(landed.name(), wanted); !failed_with(made, EEXIST)) TRY(made);
      found = directory.stat_expecting(landed.name(), [&](const Entry& is) { return same_type(is, wanted); });
    }
    if (!found) return Failure(found.error());
    // The same directory or link, made by someone else, is no conflict.
    if (!same_type(*found, wanted) || found->target() != wanted.target()) return conflict();
    *landed.mutable_base() = found->base();
    if (!fresh && is_directory(landed)) return {};
    // A directory gets its time at the end of the burst.
    if (is_directory(landed)) wanted.set_mtime(found->mtime());
    wanted.set_atime(found->atime());
    // Setting again the ACL that it has inherited could cost it its set-group-ID bit.
    if (!wanted.xattrs().empty()) TRY(directory.read_xattrs(landed.name(), *found));
    return set_attributes_leniently(directory, landed.name(), *found, wanted);
  }));
  tree_.note_addition(parent_of(landed));
  co_return Result<>{};
}

Async<> NameSteps::link(const Step& step, Entry& landed) {
  auto source = tree_.present(step.source);
  Renamer::Arrival arrival;
  if (source) {
    auto linked = co_await renamer_.link(*source, place_of(landed));
    if (policy_.is_contested(step, linked)) {
      Entry aside = landed;
      aside.set_name(tree_.hidden_name(StoreTree::Hiding::kBuilt, landed.id()));
      linked = co_await renamer_.link(*source, place_of(aside));
      if (linked && *linked) {
        *aside.mutable_base() = **linked;
        linked =
            co_await conflicts_.take_name(Conflicts::claim_of(step, aside, place_of(landed)), std::nullopt);
      }
      // It is the file itself that has been replaced.
      if (failed_with(linked, EEXIST)) linked = std::nullopt;
    }
    CO_LET(arrival, std::move(linked));
  }
  landed.set_content_seq(std::max<Seq>(landed.content_seq(), 1));
  if (!arrival) {
    // It counts as made and then deleted from outside, which the next check finds.
    conflicts_.report(place_of(landed),
                      "the file that the job had linked there went before the link had drained");
    co_return Result<>{};
  }
  *landed.mutable_base() = *arrival;
  source->set_linked(true);
  Ledger::put_landed(log_.outcome(), *source);
  co_return Result<>{};
}

Async<> NameSteps::move(const Step& step, Entry& landed) {
  const auto replaced = tree_.present(step.replaced);
  const Place to = place_of(step.entry);
  if (replaced && is_directory(*replaced)) CO_TRY(co_await vacate(id_of(*replaced)));
  if (replaced) CO_TRY(co_await graveyard_.keep(*replaced));
  if (!landed.removed() && is_stand_in(landed)) CO_TRY(co_await remove(step, landed));
  if (landed.removed()) {
    landed.set_removed(!replaced);
    if (replaced) *landed.mutable_base() = replaced->base();
    if (replaced && replaced->linked()) landed.set_linked(true);
  } else if (place_of(landed) != to) {
    if (is_directory(landed)) CO_TRY(co_await take_out_of(landed, to.first));
    Stamp found = landed.base();
    auto arrival = co_await renamer_.rename(landed, to, replaced, &found);
    // One that was built out of sight is built again, inside what has come meanwhile.
    const bool was_built = landed.name() == tree_.hidden_name(StoreTree::Hiding::kBuilt, landed.id());
    if (arrival && !is_hidden(landed.name()))
      conflicts_.note_rename(Conflicts::claim_of(step, landed, to),
                             *arrival ? std::optional(found) : std::nullopt);
    if (policy_.is_contested(step, arrival) && !was_built)
      arrival = co_await conflicts_.take_name(Conflicts::claim_of(step, landed, to), replaced);
    if (failed_with(arrival, EXDEV)) {
      co_await staging_.discard_within(id_of(landed));
      arrival = co_await renamer_.move_by_copy(landed, to, replaced);
    }
    if (!arrival) co_return Failure(arrival.error());
    if (!*arrival && is_hidden(landed.name())) co_return half_built_is_gone();
    if (*arrival) *landed.mutable_base() = **arrival;
  }
  move_to(landed, to);
  log_.note_absent(replaced);
  co_return Result<>{};
}

// A directory that is to be deleted may still be inside one that moves into it, since its own move was left
// out.
Async<> NameSteps::take_out_of(const Entry& directory, FileId destination) {
  std::optional<Entry> doomed;
  auto above = tree_.present(destination);
  for (; above && above->id() != directory.id(); above = tree_.present(parent_of(*above))) {
    if (ledger_.object(id_of(*above)).value_or(Entry()).removed()) doomed = above;
  }
  if (!above || !doomed) co_return Result<>{};
  const Place aside{parent_of(directory), tree_.hidden_name(StoreTree::Hiding::kDoomed, doomed->id())};
  CO_TRY(co_await renamer_.rename(*doomed, aside, std::nullopt));
  move_to(*doomed, aside);
  co_return ledger_.set_landed(*doomed);
}

Async<> NameSteps::hide(const Step& step, Entry& landed) {
  if (landed.removed() || is_hidden(landed.name())) co_return Result<>{};
  CO_TRY(co_await tree_.sync_additions());
  const Place to{parent_of(landed), tree_.hidden_name(StoreTree::Hiding::kDoomed, landed.id())};
  const auto arrival = co_await renamer_.rename(landed, to, std::nullopt);
  if (policy_.is_contested(step, arrival)) {
    conflicts_.report(place_of(landed), "the job's delete spares that version");
    landed.set_removed(true);
    co_return Result<>{};
  }
  if (!arrival && arrival.error().code != ENOENT) co_return Failure(arrival.error());
  if (!arrival || !*arrival) co_return Result<>{};
  move_to(landed, to);
  *landed.mutable_base() = **arrival;
  co_return Result<>{};
}

// Someone else's files must not vanish with a tree that the job has deleted.
Async<> NameSteps::unhide(FileId directory) {
  for (auto landed = tree_.present(directory); landed; landed = tree_.present(parent_of(*landed))) {
    const auto object = ledger_.object(id_of(*landed));
    if (!object || !object->removed() || !is_hidden(landed->name())) continue;
    const Place to{parent_of(*landed), object->name()};
    const auto arrival = co_await renamer_.rename(*landed, to, std::nullopt);
    if (!arrival && is_transient(arrival.error())) co_return Failure(arrival.error());
    if (!arrival || !*arrival) continue;
    move_to(*landed, to);
    CO_TRY(ledger_.set_landed(*landed));
  }
  co_return Result<>{};
}

Async<> NameSteps::vacate(FileId directory) {
  CO_TRY(co_await staging_.vacate(directory));
  co_return co_await graveyard_.vacate(directory);
}

Async<> NameSteps::remove(const Step& step, Entry& landed) {
  if (landed.removed()) co_return Result<>{};
  CO_TRY(co_await tree_.sync_additions());
  if (is_directory(landed)) CO_TRY(co_await vacate(id_of(landed)));
  auto removed = co_await remove_as_left(landed);
  if (failed_with(removed, ENOTEMPTY)) {
    removed = co_await spare(step, landed);
  } else if (policy_.is_contested(step, removed)) {
    const Place place = is_hidden(landed.name()) ? place_of(step.entry) : place_of(landed);
    const auto doomed = co_await conflicts_.give_up_name(Conflicts::claim_of(step, landed, place));
    removed = doomed ? Result<>{} : Failure(doomed.error());
    if (doomed && *doomed) {
      *landed.mutable_base() = **doomed;
      removed = co_await remove_as_left(landed);
    }
    if (failed_with(removed, EEXIST))
      removed = fail(EAGAIN, "something else keeps changing it on the backing store");
  }
  if (!removed && removed.error().code != ENOENT) co_return removed;
  tree_.note_change(parent_of(landed));
  landed.set_removed(true);
  co_return Result<>{};
}

// It holds files that the job never saw. While the tree above it is out of sight, the rest of that goes
// first.
Async<> NameSteps::spare(const Step& step, const Entry& directory) {
  if (policy_.holds(step) || is_hidden(directory.name())) CO_TRY(co_await unhide(id_of(directory)));
  if (policy_.holds(step))
    co_return fail(EEXIST, "the job removed it, but it holds files that the job never saw; move them away");
  const Entry left = ledger_.landed(id_of(directory)).value_or(directory);
  if (is_hidden(left.name()))
    co_return co_await conflicts_.rescue_remains(Conflicts::claim_of(step, left, place_of(step.entry)));
  if (!ledger_.object(parent_of(left)).value_or(Entry()).removed())
    conflicts_.report(place_of(left), "the job's delete spares what others have put there");
  co_return Result<>{};
}

Async<> NameSteps::remove_as_left(const Entry& landed) {
  CO_TRY(co_await graveyard_.bury(landed));
  const uint64_t job = cluster_.epoch().job();
  co_return co_await tree_.in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
    LET(const bool there, check_occupant(directory, landed.name(), landed));
    auto gone = there ? directory.remove(landed.name(), is_directory(landed)) : Result<>{};
    if (!failed_with(gone, ENOTEMPTY)) return gone;
    // After a power cut, the journal may not know of an upload.
    LET(const BackingFile inner, directory.open(landed.name(), O_PATH | O_DIRECTORY));
    TRY(inner.list([&](std::span<const std::string> names) -> Result<> {
      for (const std::string& name : names) {
        if (is_hidden_by(name, job)) TRY(remove_tree(inner, name, is_file));
      }
      return {};
    }));
    return directory.remove(landed.name(), true);
  });
}

}  // namespace cistern
