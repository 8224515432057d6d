#include "fs/drain/stall/reclaimer.hpp"

#include <spdlog/spdlog.h>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {

std::vector<Entry> Reclaimer::find_files() const {
  std::vector<FileId> ended;
  // By the first write that the store lacks. Any other builds on what is there.
  std::map<FileId, bool> is_rewritten;
  for (const Record& record : journal_.pending().all()) {
    const FileId id = file_of(record.entry());
    if (record.loser() != 0) ended.emplace_back(FileId{record.loser()});
    if (record.entry().linked()) is_rewritten[id] = false;
    const auto published = record.kind() == Record::WRITE ? tree_.present(id) : std::nullopt;
    if (!published || record.seq() <= published->content_seq()) continue;
    is_rewritten.try_emplace(id, record.patch().has_kept() && record.patch().kept() == 0);
    if (record.confirmed()) ended.push_back(id);
  }
  std::vector<Entry> files;
  std::set<FileId> seen = passed_over_;
  for (const FileId id : ended) {
    if (!seen.insert(id).second || (is_rewritten.contains(id) && !is_rewritten.at(id))) continue;
    auto published = tree_.present(id);
    if (published && !is_directory(*published) && !published->linked())
      files.push_back(std::move(*published));
  }
  return files;
}

std::vector<Reclaimer::Group> Reclaimer::find_groups() const {
  std::vector<Group> groups;
  std::map<FileId, size_t> numbers;
  for (Entry& file : find_files()) {
    std::optional<Entry> tree;
    for (auto above = tree_.present(parent_of(file));
         above && journal_.object(id_of(*above)).value_or(Entry()).removed();
         above = tree_.present(parent_of(*above)))
      tree = above;
    // Nothing tells which overwritten files belong together, so all do.
    const auto successor = journal_.named(dentry_of(file));
    const FileId key = tree ? id_of(*tree) : successor && !successor->removed() ? FileId{} : parent_of(file);
    const auto [number, is_first] = numbers.try_emplace(key, groups.size());
    if (is_first) groups.push_back({tree});
    groups[number->second].files.push_back(std::move(file));
  }
  return groups;
}

Async<> Reclaimer::check(const std::vector<Group>& groups, uint64_t needed) {
  if (groups.empty())
    co_return fail(EPERM,
                   "the job has deleted or overwritten nothing that could go first, and files with several "
                   "names stay; free some space by hand");
  if (!replicas_.lost().empty()) co_return fail(EPERM, "some undrained data has no copy left");
  CO_LET(const struct statvfs space, co_await tree_.space());
  uint64_t room = space.f_bavail * space.f_frsize;
  for (const Group& group : groups) {
    for (const Entry& file : group.files) room += std::max(file.allocated(), file.base().size());
  }
  if (space.f_blocks > 0 && room < needed)
    co_return fail(EPERM, "all that could go would leave room for only {} of {} MiB; free more space by hand",
                   room >> 20U, ((needed - 1) >> 20U) + 1);

  std::set<FileId> deleted;
  for (const Entry& file : groups.front().files) {
    if (journal_.object(id_of(file)).value_or(Entry()).removed()) deleted.insert(id_of(file));
  }
  const auto open = co_await unlinked_files_.find_open(deleted);
  if (open.empty()) co_return Result<>{};
  co_return fail(EPERM, "a program still has {} open", journal_.describe(open.begin()->first));
}

Async<> Reclaimer::secure_successors(bool with_one_copy) {
  const bool gets_copies = cluster_.epoch().config().copies() > 1 && cluster_.epoch().members_size() > 1;
  if (!with_one_copy && (!gets_copies || replicas_.has_single_copies(true))) {
    co_return fail(EPERM,
                   "the undrained data is on only one node, and would be the only checkpoint until it has "
                   "drained; add --force to take that risk");
  }
  if (!co_await tracker_.sync_copies(with_one_copy ? 1 : 2)) co_return fail(EAGAIN);
  co_return co_await log_.secure();
}

Async<Reclaimer::Removal> Reclaimer::remove_next(uint64_t needed, bool with_one_copy) {
  // What is deleted from now on may have a successor that is not yet safe.
  std::vector<Group> groups = find_groups();
  CO_TRY(co_await check(groups, needed));
  CO_TRY(co_await secure_successors(with_one_copy));

  const Group& group = groups.front();
  CO_TRY(co_await remove(group));
  Removal removal;
  for (const Entry& file : group.files) {
    if (passed_over_.contains(id_of(file))) continue;
    removal.paths.insert(group.tree ? journal_.describe(id_of(*group.tree)) + "/"
                                    : journal_.describe(id_of(file)));
    removal.bytes += file.base().size();
  }
  co_return removal;
}

Async<> Reclaimer::rename(Entry& directory, std::string name) {
  const DentryKey to{parent_of(directory), std::move(name)};
  if (to == dentry_of(directory)) co_return Result<>{};
  CO_LET(const auto arrival, co_await renamer_.rename(directory, to, std::nullopt));
  if (!arrival) co_return Result<>{};
  move_to(directory, to);
  co_return journal_.set_published(directory);
}

// A tree goes out of sight first. Of other files the last goes first, since that is the marker if there is
// one.
Async<> Reclaimer::remove(Group group) {
  if (group.tree)
    CO_TRY(co_await rename(*group.tree, tree_.hidden_name(BackingTree::Hiding::kDoomed, group.tree->id())));
  CO_TRY(co_await tree_.sync());
  std::ranges::sort(group.files, {},
                    [](const Entry& file) { return std::pair(-file.base().mtime(), file.base().size()); });
  for (Entry& file : group.files) {
    const auto removed =
        co_await tree_.in_closed_directory(parent_of(file), [&](const BackingFile& directory) -> Result<> {
          LET(const bool is_there, check_occupant(directory, file.name(), file));
          return is_there ? directory.remove(file.name(), false) : Result<>{};
        });
    if (!removed && is_transient(removed.error())) co_return removed;
    if (!removed) {
      passed_over_.insert(id_of(file));
      continue;
    }
    spdlog::warn("{} was removed ahead of its turn, to make room", journal_.describe(id_of(file)));
    tree_.note_change(parent_of(file));
    file.set_removed(true);
    CO_TRY(journal_.set_published(file));
  }

  // The drain removes the directories in their turn. But someone else's files must not stay out of sight.
  bool has_survivors = false;
  if (group.tree) {
    CO_TRY(co_await tree_.in_directory(parent_of(*group.tree), [&](const BackingFile& directory) -> Result<> {
      has_survivors = holds_files(directory, group.tree->name()).value_or(true);
      return {};
    }));
  }
  if (has_survivors)
    CO_TRY(co_await rename(*group.tree, journal_.object(id_of(*group.tree)).value_or(Entry()).name()));
  co_return co_await tree_.sync();
}

}  // namespace cistern::fs
