#include "fs/drain/tree/renamer.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {
namespace {

Copies copies_of(const PublishLog::StepIntent& intent) {
  Copies copies;
  for (int index = 0; index < std::min(intent.originals_size(), intent.fingerprints_size()); ++index)
    copies.emplace_back(intent.originals(index), intent.fingerprints(index));
  return copies;
}

PublishLog::StepIntent intent_of(const Copies& copies) {
  PublishLog::StepIntent intent;
  for (const auto& [original, fingerprint] : copies) {
    Entry& noted = *intent.add_originals();
    noted.set_name(original.name());
    noted.set_mode(original.mode());
    noted.set_links(original.links());
    noted.set_parent(original.parent());
    *noted.mutable_base() = original.base();
    *intent.add_fingerprints() = fingerprint;
  }
  return intent;
}

// What someone else has changed or added since the copy was made stays where it was.
Result<> remove_original(const BackingFile& directory, const Entry& object, const std::string& hidden,
                         const Copies& copies) {
  std::map<uint64_t, const Entry*> originals;
  for (const auto& [original, fingerprint] : copies) originals[original.base().identity()] = &original;
  const auto was_copied = [&](const Entry& found) {
    const auto original = originals.find(found.base().identity());
    return original != originals.end() && is_as_left(found, *original->second);
  };
  const uint64_t identity = object.base().identity();
  const std::string name = is_directory(object) ? hidden : object.name();
  if (name != object.name() && !directory.stat_afresh(name))
    TRY(rename_over(directory, object.name(), identity, directory, name, std::nullopt));
  auto removed = remove_tree(directory, name, was_copied);
  if (removed || is_transient(removed.error())) return removed;
  if (name != object.name())
    TRY(rename_over(directory, name, identity, directory, object.name(), std::nullopt));
  return failed_with(removed, ENOTEMPTY) ? conflict() : removed;
}

}  // namespace

// Runs `work` if the object is in its place and has yet to arrive.
Async<Renamer::Arrival> Renamer::transfer(const Entry& object, const DentryKey& to,
                                          BackingTree::WorkInTwo work, Fingerprint* as_found) {
  CO_LET(const Path source_path, journal_.published_path(parent_of(object)));
  const uint64_t identity = object.base().identity();
  bool found = true;
  CO_TRY(co_await tree_.in_directory(to.first, [&](const BackingFile& destination) -> Result<> {
    const auto source = tree_.backing().directory(source_path);
    const auto there = source ? source->stat_expecting(object.name(), identity) : Failure(source.error());
    if (there && there->base().identity() == identity) {
      if (as_found != nullptr) *as_found = there->base();
      auto done = work(*source, destination);
      return failed_with(done, EEXIST) ? conflict() : done;
    }
    // Where a link has stood in for the rename, the hidden name may still be there too.
    if (!there && is_hidden(object.name()) && is_transient(there.error())) return Failure(there.error());
    const auto arrived = destination.stat_afresh(to.second);
    if (!arrived && is_transient(arrived.error())) return Failure(arrived.error());
    // An upload may have been cleared away, and its inode number have gone to someone else's file.
    const bool is_upload = is_hidden(object.name()) && is_file(object) && !object.linked();
    if (arrived &&
        (is_upload ? same_version(arrived->base(), object.base()) : arrived->base().identity() == identity))
      return {};
    found = !failed_with(there, ENOENT);
    if (!found) return {};
    return there ? conflict() : Failure(there.error());
  }));
  tree_.note_change(parent_of(object));
  tree_.note_change(to.first);
  if (!is_hidden(to.second)) tree_.note_addition(to.first);
  co_return found ? Arrival(object.base()) : std::nullopt;
}

Async<Renamer::Arrival> Renamer::rename(Entry object, DentryKey to, std::optional<Entry> occupant,
                                        Fingerprint* as_found) {
  const BackingTree::WorkInTwo work = [&](const BackingFile& source, const BackingFile& destination) {
    return rename_over(source, object.name(), object.base().identity(), destination, to.second, occupant);
  };
  Result<Arrival> moved = fail(EXDEV);
  if (!log_.recall(object.base().identity())) moved = co_await transfer(object, to, work, as_found);
  if (is_directory(object) || (!failed_with(moved, EXDEV) && !failed_with(moved, EBUSY))) co_return moved;
  co_return co_await move_by_copy(object, to, occupant);
}

// A checkpoint's files are named one at a time, so each call that this saves counts thousands of times.
Async<Renamer::Arrival> Renamer::name_upload(Entry upload, DentryKey to, std::optional<Entry> occupant) {
  if (occupant || log_.recall(upload.base().identity())) co_return co_await rename(upload, to, occupant);
  CO_LET(const Path source_path, journal_.published_path(parent_of(upload)));
  CO_LET(const Path path, journal_.published_path(to.first));
  // Nobody else can take a name in a directory that is built out of sight.
  const bool is_ours = std::ranges::any_of(path, [](const std::string& name) { return is_hidden(name); });
  const auto named = co_await tree_.between(
      source_path, path, [&](const BackingFile& source, const BackingFile& destination) {
        return source.rename(upload.name(), destination, to.second, is_ours);
      });
  if (!named) co_return co_await rename(upload, to, occupant);
  tree_.note_change(parent_of(upload));
  tree_.note_addition(to.first);
  co_return upload.base();
}

Async<Renamer::Arrival> Renamer::link(Entry file, DentryKey to) {
  const BackingTree::WorkInTwo work = [&](const BackingFile& source, const BackingFile& destination) {
    return source.link(file.name(), destination, to.second);
  };
  Result<Arrival> linked = fail(EXDEV);
  if (!log_.recall(file.base().identity())) linked = co_await transfer(file, to, work);
  if (linked || is_transient(linked.error()) || failed_with(linked, EEXIST) || failed_with(linked, ENOENT))
    co_return linked;
  spdlog::warn("the backing store refused a hard link to {} ({}), so it gets a copy", printable(file.name()),
               linked.error().text());
  const std::optional<Entry> nothing;
  CO_LET(const Copies copies, co_await copy(file, to, nothing));
  log_.forget(file.base().identity());
  co_return copies.back().second;
}

Async<Copies> Renamer::copy(const Entry& object, const DentryKey& to, const std::optional<Entry>& occupant) {
  const uint64_t identity = object.base().identity();
  const std::string hidden = tree_.hidden_name(BackingTree::Hiding::kCopy, identity);
  if (!log_.recall(identity)) {
    Copies made;
    const BackingTree::WorkInTwo work = [&](const BackingFile& source,
                                            const BackingFile& destination) -> Result<> {
      if (auto cleared = remove_tree(destination, hidden); !failed_with(cleared, ENOENT)) TRY(cleared);
      LET(made, copy_tree(source, object.name(), destination, hidden));
      return {};
    };
    CO_TRY(co_await transfer(object, to, work));
    if (made.empty()) co_return fail(ENOENT);
    CO_TRY(co_await log_.remember(identity, intent_of(made)));
  }

  const Copies copies = copies_of(*log_.recall(identity));
  const auto named = co_await tree_.in_directory(to.first, [&](const BackingFile& destination) -> Result<> {
    auto renamed =
        rename_over(destination, hidden, copies.back().second.identity(), destination, to.second, occupant);
    if (!renamed && !is_transient(renamed.error())) std::ignore = remove_tree(destination, hidden);
    return failed_with(renamed, EEXIST) ? conflict() : renamed;
  });
  if (!named && !is_transient(named.error())) log_.forget(identity);
  CO_TRY(named);
  tree_.note_addition(to.first);
  if (copies.size() > 1) CO_TRY(journal_.note_copies(id_of(object), copies));
  co_return copies;
}

Async<Renamer::Arrival> Renamer::move_by_copy(Entry object, DentryKey to, std::optional<Entry> occupant) {
  CO_LET(const Copies copies, co_await copy(object, to, occupant));
  CO_TRY(co_await tree_.sync());
  const std::string hidden = tree_.hidden_name(BackingTree::Hiding::kCopied, object.base().identity());
  const auto removed =
      co_await tree_.in_directory(parent_of(object), [&](const BackingFile& directory) -> Result<> {
        return remove_original(directory, object, hidden, copies);
      });
  if (!removed && removed.error().code != ENOENT) co_return Failure(removed.error());
  tree_.note_change(parent_of(object));
  log_.forget(object.base().identity());
  co_return copies.back().second;
}

}  // namespace cistern::fs
