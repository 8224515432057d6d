// Moves and links by copying, for a store that refuses them.

#include "fs/drain/store_tree.hpp"

namespace cistern {
namespace {

Copies copies_of(const BurstLog::Memo& memo) {
  Copies copies;
  for (int index = 0; index < std::min(memo.originals_size(), memo.stamps_size()); ++index)
    copies.emplace_back(memo.originals(index), memo.stamps(index));
  return copies;
}

BurstLog::Memo memo_of(const Copies& copies) {
  BurstLog::Memo memo;
  for (const auto& [original, stamp] : copies) {
    Entry& noted = *memo.add_originals();
    noted.set_name(original.name());
    noted.set_mode(original.mode());
    noted.set_links(original.links());
    noted.set_parent(original.parent());
    *noted.mutable_base() = original.base();
    *memo.add_stamps() = stamp;
  }
  return memo;
}

// What someone else has changed or added since the copy was made stays where it was.
Result<> remove_original(const BackingFile& directory, const Entry& object, const std::string& hidden,
                         const Copies& copies) {
  std::map<uint64_t, const Entry*> originals;
  for (const auto& [original, stamp] : copies) originals[original.base().identity()] = &original;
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

Async<Copies> StoreTree::copy(const Entry& object, const Place& to, const std::optional<Entry>& occupant) {
  const uint64_t identity = object.base().identity();
  const std::string hidden = hidden_name(Hiding::kCopy, identity);
  if (!log_.recall(identity)) {
    Copies made;
    const WorkInTwo work = [&](const BackingFile& source, const BackingFile& destination) -> Result<> {
      if (auto cleared = remove_tree(destination, hidden); !failed_with(cleared, ENOENT)) TRY(cleared);
      LET(made, copy_tree(source, object.name(), destination, hidden));
      return {};
    };
    CO_TRY(co_await transfer(object, to, work));
    if (made.empty()) co_return fail(ENOENT);
    CO_TRY(co_await log_.remember(identity, memo_of(made)));
  }

  const Copies copies = copies_of(*log_.recall(identity));
  const auto named = co_await in_directory(to.first, [&](const BackingFile& destination) -> Result<> {
    auto renamed =
        rename_over(destination, hidden, copies.back().second.identity(), destination, to.second, occupant);
    if (!renamed && !is_transient(renamed.error())) std::ignore = remove_tree(destination, hidden);
    return failed_with(renamed, EEXIST) ? conflict() : renamed;
  });
  if (!named && !is_transient(named.error())) log_.forget(identity);
  CO_TRY(named);
  note_addition(to.first);
  if (copies.size() > 1) CO_TRY(ledger_.note_copies(id_of(object), copies));
  co_return copies;
}

Async<StoreTree::Arrival> StoreTree::move_by_copy(Entry object, Place to, std::optional<Entry> occupant) {
  CO_LET(const Copies copies, co_await copy(object, to, occupant));
  CO_TRY(co_await sync());
  const std::string hidden = hidden_name(Hiding::kCopied, object.base().identity());
  const auto removed =
      co_await in_directory(parent_of(object), [&](const BackingFile& directory) -> Result<> {
        return remove_original(directory, object, hidden, copies);
      });
  if (!removed && removed.error().code != ENOENT) co_return Failure(removed.error());
  note_change(parent_of(object));
  log_.forget(object.base().identity());
  co_return copies.back().second;
}

}  // namespace cistern
