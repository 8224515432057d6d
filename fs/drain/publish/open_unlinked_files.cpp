#include "fs/drain/publish/open_unlinked_files.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {
namespace {

bool needs_another_node(const Layout& patch, const std::set<Rank>& readers) {
  return std::ranges::any_of(patch.extents(), [&](const Extent& extent) {
    return !extent.is_hole() && readers != std::set{extent.holder};
  });
}

}  // namespace

OpenUnlinkedFiles::OpenUnlinkedFiles(Cluster& cluster, Journal& journal, const ReplicaMap& replicas,
                                     BackingTree& tree, Renamer& renamer, Staging& staging,
                                     UploadDispatcher& dispatcher)
    : cluster_(cluster),
      journal_(journal),
      replicas_(replicas),
      tree_(tree),
      renamer_(renamer),
      staging_(staging),
      dispatcher_(dispatcher) {}

Task<OpenUnlinkedFiles::Openers> OpenUnlinkedFiles::find_open(const std::set<FileId>& files) {
  if (files.empty()) co_return Openers();
  // Few files are open, and all nodes would be sent a whole checkpoint's ids. Those from the store are named
  // all the same, since a node may be holding one open there.
  constexpr size_t kMaxNamed = 256;
  FindOpen request;
  request.set_all(files.size() > kMaxNamed);
  for (const FileId file : files) {
    if (!request.all() || !made_by_job(file)) request.add_files(raw(file));
  }
  Openers openers = co_await ask_all(std::move(request));
  std::erase_if(openers, [&](const auto& item) { return !files.contains(item.first); });
  co_return openers;
}

Task<OpenUnlinkedFiles::Openers> OpenUnlinkedFiles::find_all_open() {
  FindOpen request;
  request.set_all(true);
  return ask_all(std::move(request));
}

Task<OpenUnlinkedFiles::Openers> OpenUnlinkedFiles::ask_all(FindOpen request) {
  Openers openers;
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    const auto open = co_await cluster_.call_with_retry<FindOpen>(rank, request);
    if (!open) co_return;
    for (const uint64_t file : open->files()) openers[FileId{file}].insert(rank);
  });
  co_return openers;
}

Task<> OpenUnlinkedFiles::prepare(const Plan& burst) {
  std::set<FileId> orphans;
  for (const Seq seq : burst.consumed) {
    const Records::Outline& record = journal_.pending().outline_of(seq);
    if (record.orphaned) orphans.insert(record.loser);
    if (record.kind == Record::WRITE && record.removed) orphans.insert(record.file);
  }
  open_ = co_await find_open(orphans);
  if (orphans.empty()) co_return;
  for (const Records::Outline& record : journal_.pending().outlines()) {
    if (record.kind == Record::WRITE && record.removed && has_unseen_names(record.file))
      open_.try_emplace(record.file);
  }
}

bool OpenUnlinkedFiles::has_unseen_names(FileId orphan) const {
  return !journal_.object(orphan).value_or(Entry()).removed();
}

bool OpenUnlinkedFiles::wants(const Entry& published) const {
  return open_.contains(file_of(published)) && !is_stand_in(published) &&
         !journal_.unlinked_name(file_of(published));
}

Result<> OpenUnlinkedFiles::note(Entry published, const DentryKey& place, const Renamer::Arrival& arrival) {
  published.set_id(raw(file_of(published)));
  move_to(published, place);
  published.set_removed(!arrival);
  if (arrival) *published.mutable_base() = *arrival;
  return journal_.set_unlinked_name(published);
}

Async<> OpenUnlinkedFiles::keep(const Entry& published) {
  if (!wants(published)) co_return Result<>{};
  const DentryKey place{parent_of(published), name_for(file_of(published))};
  const auto arrival = co_await renamer_.link(published, place);
  // Whatever has its name by now is for the step itself to judge.
  if (!arrival) co_return failed_with(arrival, EEXIST) ? Result<>{} : Failure(arrival.error());
  co_return note(published, place, *arrival);
}

Async<> OpenUnlinkedFiles::hide(const Entry& published) {
  if (!wants(published)) co_return Result<>{};
  const auto unchanged =
      co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
        TRY(check_occupant(directory, published.name(), published));
        return {};
      });
  if (!unchanged) co_return failed_with(unchanged, ENOENT) ? Result<>{} : unchanged;
  const DentryKey place{parent_of(published), name_for(file_of(published))};
  CO_LET(const auto arrival, co_await renamer_.rename(published, place, std::nullopt));
  co_return note(published, place, arrival);
}

Async<> OpenUnlinkedFiles::complete(const Plan& burst) {
  std::map<FileId, Layout> patches;
  std::set<FileId> handed_over;
  for (const Seq seq : burst.consumed) {
    const Record record = journal_.pending().at(seq);
    const FileId file = file_of(record.entry());
    if (record.kind() != Record::WRITE || !open_.contains(file)) continue;
    patches[file].apply(Layout(record.patch()));
    if (!record.blocks().empty() && !replicas_.is_with_its_writer(seq)) handed_over.insert(file);
  }
  for (const auto& [file, patch] : patches) {
    const bool lives_on = has_unseen_names(file);
    if (lives_on ? !journal_.unlinked_name(file)
                 : !needs_another_node(patch, open_.at(file)) && !handed_over.contains(file))
      continue;
    const auto added = co_await add_writes(file, patch);
    if (added) continue;
    if (lives_on)
      co_return fail(added.error(), "can't write {}: {}", journal_.describe(file), added.error().text());
    // Its readers get an error, not older bytes. The drain goes on, since its deletes may be what frees
    // space.
    spdlog::warn("can't keep {} for those who have it open: {}", journal_.describe(file),
                 added.error().text());
    if (const auto unlinked_name = journal_.unlinked_name(file)) co_await erase(*unlinked_name);
  }
  open_.clear();
  co_return Result<>{};
}

Async<> OpenUnlinkedFiles::add_writes(FileId file, const Layout& patch) {
  Entry unlinked_name = journal_.unlinked_name(file).value_or(Entry());
  if (unlinked_name.id() == 0) {
    CO_LET(const Entry directory, staging_.nearest_directory(file));
    unlinked_name.set_id(raw(file));
    move_to(unlinked_name, {id_of(directory), name_for(file)});
    tree_.note_disturbance(id_of(directory));
    CO_TRY(journal_.set_unlinked_name(unlinked_name));
    CO_TRY(co_await tree_.in_directory(id_of(directory), [&](const BackingFile& opened) -> Result<> {
      TRY(opened.open(unlinked_name.name(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
      return {};
    }));
  }
  unlinked_name.set_mtime(journal_.object(file).value_or(unlinked_name).mtime());
  CO_LET(const Entry found, co_await dispatcher_.write_in_place(unlinked_name, patch));
  *unlinked_name.mutable_base() = found.base();
  co_return journal_.set_unlinked_name(unlinked_name);
}

Async<> OpenUnlinkedFiles::vacate(FileId directory) {
  const auto published = tree_.present(directory);
  if (!published || directory == kRoot) co_return Result<>{};
  for (const Entry& unlinked_name : journal_.unlinked_names()) {
    if (parent_of(unlinked_name) != directory) continue;
    const DentryKey place{parent_of(*published), unlinked_name.name()};
    CO_LET(const auto arrival, co_await renamer_.rename(unlinked_name, place, std::nullopt));
    CO_TRY(note(unlinked_name, place, arrival));
  }
  co_return Result<>{};
}

Task<> OpenUnlinkedFiles::sweep() {
  const std::vector<Entry> unlinked_names = journal_.unlinked_names();
  std::set<FileId> files;
  for (const Entry& unlinked_name : unlinked_names) files.insert(id_of(unlinked_name));
  const Openers open = co_await find_open(files);
  for (const Entry& unlinked_name : unlinked_names) {
    if (!open.contains(id_of(unlinked_name)) && !journal_.is_draining(id_of(unlinked_name)))
      co_await erase(unlinked_name);
  }
  if (Clock::now() < next_renewal_) co_return;
  next_renewal_ = Clock::now() + kLeftoverAge / 7;
  for (const Entry& unlinked_name : journal_.unlinked_names()) {
    std::ignore =
        co_await tree_.in_directory(parent_of(unlinked_name), [&](const BackingFile& directory) -> Result<> {
          LET(const Entry found, directory.stat(unlinked_name.name()));
          // Setting its mode again shows other jobs that it is no leftover.
          Entry unknown = found;
          unknown.clear_mode();
          return directory.set_attributes(unlinked_name.name(), unknown, found);
        });
  }
}

Task<> OpenUnlinkedFiles::erase(Entry unlinked_name) {
  const auto erased = co_await tree_.in_closed_directory(
      parent_of(unlinked_name),
      [&](const BackingFile& directory) { return directory.remove(unlinked_name.name(), false); });
  if (!erased && is_transient(erased.error())) co_return;
  if (!erased && erased.error().code != ENOENT) {
    spdlog::warn("can't remove {} from the backing store: {}", unlinked_name.name(), erased.error().text());
  }
  tree_.note_disturbance(parent_of(unlinked_name));
  unlinked_name.set_removed(true);
  std::ignore = journal_.set_unlinked_name(unlinked_name);
}

}  // namespace cistern::fs
