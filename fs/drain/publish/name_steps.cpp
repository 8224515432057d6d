#include "fs/drain/publish/name_steps.hpp"

#include <fcntl.h>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {

Async<> NameSteps::make(const Step& step, Entry& published) {
  if (is_file(published)) {
    published = as_noted(std::move(published));
    co_return Result<>{};
  }
  auto made = co_await make_in_place(step, published);
  if (!policy_.is_contested(step, made)) co_return made;
  const DentryKey place = dentry_of(published);
  published.set_name(tree_.hidden_name(BackingTree::Hiding::kBuilt, published.id()));
  CO_TRY(co_await make_in_place(step, published));
  CO_LET(const auto arrival,
         co_await conflicts_.take_name(Conflicts::change_of(step, published, place), std::nullopt));
  if (arrival) *published.mutable_base() = *arrival;
  move_to(published, place);
  co_return Result<>{};
}

Async<> NameSteps::make_in_place(const Step& step, Entry& published) {
  const std::string hidden = tree_.hidden_name(BackingTree::Hiding::kBuilt, published.id());
  Entry wanted = published;
  wanted.set_target(links_.on_store(published.target()));
  CO_TRY(co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
    auto found = directory.stat(published.name());
    if (!failed_with(found, ENOENT)) found = directory.stat_afresh(published.name());

    const bool fresh = failed_with(found, ENOENT);
    if (fresh) {
      if (step.kind == Step::Kind::kMakeHidden) published.set_name(hidden);
      if (auto made = directory.make(published.name(), wanted); !failed_with(made, EEXIST)) TRY(made);
      found =
          directory.stat_expecting(published.name(), [&](const Entry& is) { return same_type(is, wanted); });
    }
    if (!found) return Failure(found.error());
    // The same directory or link, made by someone else, is no conflict.
    if (!same_type(*found, wanted) || found->target() != wanted.target()) return conflict();
    *published.mutable_base() = found->base();
    if (!fresh && is_directory(published)) return {};
    return set_first_attributes(directory, published.name(), *found, wanted);
  }));
  tree_.note_addition(parent_of(published));
  co_return Result<>{};
}

Async<> NameSteps::link(const Step& step, Entry& published) {
  auto source = tree_.present(step.source);
  Renamer::Arrival arrival;
  if (source) {
    auto linked = co_await renamer_.link(*source, dentry_of(published));
    if (policy_.is_contested(step, linked)) {
      Entry aside = published;
      aside.set_name(tree_.hidden_name(BackingTree::Hiding::kBuilt, published.id()));
      linked = co_await renamer_.link(*source, dentry_of(aside));
      if (linked && *linked) {
        *aside.mutable_base() = **linked;
        linked = co_await conflicts_.take_name(Conflicts::change_of(step, aside, dentry_of(published)),
                                               std::nullopt);
      }
      // It is the file itself that has been replaced.
      if (failed_with(linked, EEXIST)) linked = std::nullopt;
    }
    CO_LET(arrival, std::move(linked));
  }
  published.set_content_seq(std::max<Seq>(published.content_seq(), 1));
  if (!arrival) {
    // It counts as made and then deleted from outside, which the next check finds.
    conflicts_.report(dentry_of(published),
                      "the file that the job had linked there went before the link had drained");
    co_return Result<>{};
  }
  *published.mutable_base() = *arrival;
  source->set_linked(true);
  Journal::put_published(log_.outcome(), *source);
  co_return Result<>{};
}

Async<> NameSteps::move(const Step& step, Entry& published) {
  const auto replaced = tree_.present(step.replaced);
  const DentryKey to = dentry_of(step.entry);
  if (replaced && is_directory(*replaced)) CO_TRY(co_await vacate(id_of(*replaced)));
  if (replaced) CO_TRY(co_await unlinked_files_.keep(*replaced));
  if (!published.removed() && is_stand_in(published)) CO_TRY(co_await remove(step, published));
  if (published.removed()) {
    published.set_removed(!replaced);
    if (replaced) *published.mutable_base() = replaced->base();
    if (replaced && replaced->linked()) published.set_linked(true);
  } else if (dentry_of(published) != to) {
    if (is_directory(published)) CO_TRY(co_await take_out_of(published, to.first));
    Fingerprint found = published.base();
    auto arrival = co_await renamer_.rename(published, to, replaced, &found);
    // One that was built out of sight is built again, inside what has come meanwhile.
    const bool was_built =
        is_directory(published) && is_hidden(published.name()) &&
        published.name() != tree_.hidden_name(BackingTree::Hiding::kDoomed, published.id());
    if (arrival && !is_hidden(published.name()))
      conflicts_.note_rename(Conflicts::change_of(step, published, to),
                             *arrival ? std::optional(found) : std::nullopt);
    if (policy_.is_contested(step, arrival) && !was_built)
      arrival = co_await conflicts_.take_name(Conflicts::change_of(step, published, to), replaced);
    if (failed_with(arrival, EXDEV)) {
      co_await staging_.discard_within(id_of(published));
      arrival = co_await renamer_.move_by_copy(published, to, replaced);
    }
    if (!arrival) co_return Failure(arrival.error());
    if (!*arrival && is_hidden(published.name())) co_return half_built_is_gone();
    if (*arrival) *published.mutable_base() = **arrival;
  }
  move_to(published, to);
  log_.note_absent(replaced);
  co_return Result<>{};
}

// A directory that is to be deleted may still be inside one that moves into it, since its own move was left
// out.
Async<> NameSteps::take_out_of(const Entry& directory, FileId destination) {
  std::optional<Entry> doomed;
  auto above = tree_.present(destination);
  for (; above && above->id() != directory.id(); above = tree_.present(parent_of(*above))) {
    if (journal_.object(id_of(*above)).value_or(Entry()).removed()) doomed = above;
  }
  if (!above || !doomed) co_return Result<>{};
  const DentryKey aside{parent_of(directory), tree_.hidden_name(BackingTree::Hiding::kDoomed, doomed->id())};
  CO_TRY(co_await renamer_.rename(*doomed, aside, std::nullopt));
  move_to(*doomed, aside);
  co_return journal_.set_published(*doomed);
}

Async<> NameSteps::hide(const Step& step, Entry& published) {
  if (published.removed() || is_hidden(published.name())) co_return Result<>{};
  CO_TRY(co_await tree_.sync_additions());
  const DentryKey to{parent_of(published), tree_.hidden_name(BackingTree::Hiding::kDoomed, published.id())};
  const auto arrival = co_await renamer_.rename(published, to, std::nullopt);
  if (policy_.is_contested(step, arrival)) {
    conflicts_.report(dentry_of(published), "the job's delete spares that version");
    published.set_removed(true);
    co_return Result<>{};
  }
  if (!arrival && arrival.error().code != ENOENT) co_return Failure(arrival.error());
  if (!arrival || !*arrival) co_return Result<>{};
  move_to(published, to);
  *published.mutable_base() = **arrival;
  co_return Result<>{};
}

// Someone else's files must not vanish with a tree that the job has deleted.
Async<> NameSteps::unhide(FileId directory) {
  for (auto published = tree_.present(directory); published;
       published = tree_.present(parent_of(*published))) {
    const auto object = journal_.object(id_of(*published));
    if (!object || !object->removed() || !is_hidden(published->name())) continue;
    const DentryKey to{parent_of(*published), object->name()};
    const auto arrival = co_await renamer_.rename(*published, to, std::nullopt);
    if (!arrival && is_transient(arrival.error())) co_return Failure(arrival.error());
    if (!arrival || !*arrival) continue;
    move_to(*published, to);
    CO_TRY(journal_.set_published(*published));
  }
  co_return Result<>{};
}

Async<> NameSteps::vacate(FileId directory) {
  CO_TRY(co_await staging_.vacate(directory));
  co_return co_await unlinked_files_.vacate(directory);
}

Async<> NameSteps::remove(const Step& step, Entry& published) {
  if (published.removed()) co_return Result<>{};
  CO_TRY(co_await tree_.sync_additions());
  if (is_directory(published)) CO_TRY(co_await vacate(id_of(published)));
  auto removed = co_await remove_as_left(published);
  if (failed_with(removed, ENOTEMPTY)) {
    removed = co_await spare(step, published);
  } else if (policy_.is_contested(step, removed)) {
    const DentryKey place = is_hidden(published.name()) ? dentry_of(step.entry) : dentry_of(published);
    const auto doomed = co_await conflicts_.give_up_name(Conflicts::change_of(step, published, place));
    removed = doomed ? Result<>{} : Failure(doomed.error());
    if (doomed && *doomed) {
      *published.mutable_base() = **doomed;
      removed = co_await remove_as_left(published);
    }
    if (failed_with(removed, EEXIST))
      removed = fail(EAGAIN, "something else keeps changing it on the backing store");
  }
  if (!removed && removed.error().code != ENOENT) co_return removed;
  tree_.note_change(parent_of(published));
  published.set_removed(true);
  co_return Result<>{};
}

// It holds files that the job never saw. While the tree above it is out of sight, the rest of that goes
// first.
Async<> NameSteps::spare(const Step& step, const Entry& directory) {
  if (policy_.holds(step) || is_hidden(directory.name())) CO_TRY(co_await unhide(id_of(directory)));
  if (policy_.holds(step))
    co_return fail(EEXIST, "the job removed it, but it holds files that the job never saw; move them away");
  const Entry left = journal_.published(id_of(directory)).value_or(directory);
  if (is_hidden(left.name()))
    co_return co_await conflicts_.rescue_remains(Conflicts::change_of(step, left, dentry_of(step.entry)));
  if (!journal_.object(parent_of(left)).value_or(Entry()).removed())
    conflicts_.report(dentry_of(left), "the job's delete spares what others have put there");
  co_return Result<>{};
}

Async<> NameSteps::remove_as_left(const Entry& published) {
  CO_TRY(co_await unlinked_files_.hide(published));
  const uint64_t job = cluster_.epoch().job();
  co_return co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
    LET(const bool there, check_occupant(directory, published.name(), published));
    auto gone = there ? directory.remove(published.name(), is_directory(published)) : Result<>{};
    if (!failed_with(gone, ENOTEMPTY)) return gone;
    // After a power cut, the journal may not know of an upload.
    LET(const BackingFile inner, directory.open(published.name(), O_PATH | O_DIRECTORY));
    TRY(inner.list([&](std::span<const std::string> names) -> Result<> {
      for (const std::string& name : names) {
        if (is_hidden_by(name, job)) TRY(remove_tree(inner, name, is_file));
      }
      return {};
    }));
    return directory.remove(published.name(), true);
  });
}

}  // namespace cistern::fs
