#include "fs/drain/publish/graveyard.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern {
namespace {

bool needs_another_node(const Layout& patch, const std::set<Rank>& readers) {
  return std::ranges::any_of(patch.pieces(), [&](const Piece& piece) {
    return !piece.is_hole() && readers != std::set{piece.holder};
  });
}

}  // namespace

Graveyard::Graveyard(Cluster& cluster, Ledger& ledger, const ReplicaMap& replicas, StoreTree& tree,
                     Renamer& renamer, Staging& staging)
    : cluster_(cluster),
      ledger_(ledger),
      replicas_(replicas),
      tree_(tree),
      renamer_(renamer),
      staging_(staging) {}

Task<Graveyard::Openers> Graveyard::find_open(const std::set<FileId>& files) {
  Openers openers;
  if (files.empty()) co_return openers;
  FindOpen request;
  for (const FileId file : files) request.add_files(raw(file));
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    const auto open = co_await cluster_.insist<FindOpen>(rank, request);
    if (!open) co_return;
    for (const uint64_t file : open->files()) openers[FileId{file}].insert(rank);
  });
  co_return openers;
}

Task<> Graveyard::prepare(const Plan& burst) {
  std::set<FileId> orphans;
  for (const Seq seq : burst.consumed) {
    const Record& record = ledger_.pending().at(seq);
    if (record.orphaned()) orphans.insert(FileId{record.loser()});
    if (record.kind() == Record::WRITE && record.entry().removed()) orphans.insert(file_of(record.entry()));
  }
  open_ = co_await find_open(orphans);
  if (orphans.empty()) co_return;
  for (const auto& [seq, record] : ledger_.pending()) {
    const FileId file = file_of(record.entry());
    if (record.kind() == Record::WRITE && record.entry().removed() && has_unseen_names(file))
      open_.try_emplace(file);
  }
}

bool Graveyard::has_unseen_names(FileId orphan) const {
  return !ledger_.object(orphan).value_or(Entry()).removed();
}

bool Graveyard::wants(const Entry& landed) const {
  return open_.contains(file_of(landed)) && !is_stand_in(landed) && !ledger_.grave(file_of(landed));
}

Result<> Graveyard::note(Entry landed, const Place& place, const Renamer::Arrival& arrival) {
  landed.set_id(raw(file_of(landed)));
  move_to(landed, place);
  landed.set_removed(!arrival);
  if (arrival) *landed.mutable_base() = *arrival;
  return ledger_.set_grave(landed);
}

Async<> Graveyard::keep(const Entry& landed) {
  if (!wants(landed)) co_return Result<>{};
  const Place place{parent_of(landed), name_for(file_of(landed))};
  const auto arrival = co_await renamer_.link(landed, place);
  // Whatever has its name by now is for the step itself to judge.
  if (!arrival) co_return failed_with(arrival, EEXIST) ? Result<>{} : Failure(arrival.error());
  co_return note(landed, place, *arrival);
}

Async<> Graveyard::bury(const Entry& landed) {
  if (!wants(landed)) co_return Result<>{};
  const auto unchanged =
      co_await tree_.in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
        TRY(check_occupant(directory, landed.name(), landed));
        return {};
      });
  if (!unchanged) co_return failed_with(unchanged, ENOENT) ? Result<>{} : unchanged;
  const Place place{parent_of(landed), name_for(file_of(landed))};
  CO_LET(const auto arrival, co_await renamer_.rename(landed, place, std::nullopt));
  co_return note(landed, place, arrival);
}

Async<> Graveyard::complete(const Plan& burst) {
  std::map<FileId, Layout> patches;
  std::set<FileId> handed_over;
  for (const Seq seq : burst.consumed) {
    const Record& record = ledger_.pending().at(seq);
    const FileId file = file_of(record.entry());
    if (record.kind() != Record::WRITE || !open_.contains(file)) continue;
    patches[file].apply(Layout(record.patch()));
    if (!record.seals().empty() && !replicas_.is_with_its_writer(seq)) handed_over.insert(file);
  }
  for (const auto& [file, patch] : patches) {
    const bool lives_on = has_unseen_names(file);
    if (lives_on ? !ledger_.grave(file)
                 : !needs_another_node(patch, open_.at(file)) && !handed_over.contains(file))
      continue;
    const auto added = co_await add_writes(file, patch);
    if (added) continue;
    if (lives_on)
      co_return fail(added.error(), "can't write {}: {}", ledger_.describe(file), added.error().text());
    // Its readers get an error, not older bytes. The drain goes on, since its deletes may be what frees
    // space.
    spdlog::warn("can't keep {} for those who have it open: {}", ledger_.describe(file),
                 added.error().text());
    if (const auto grave = ledger_.grave(file)) co_await erase(*grave);
  }
  open_.clear();
  co_return Result<>{};
}

Async<> Graveyard::add_writes(FileId file, const Layout& patch) {
  Entry grave = ledger_.grave(file).value_or(Entry());
  if (grave.id() == 0) {
    CO_LET(const Entry directory, staging_.nearest_directory(file));
    grave.set_id(raw(file));
    move_to(grave, {id_of(directory), name_for(file)});
    tree_.note_disturbance(id_of(directory));
    CO_TRY(ledger_.set_grave(grave));
    CO_TRY(co_await tree_.in_directory(id_of(directory), [&](const BackingFile& opened) -> Result<> {
      TRY(opened.open(grave.name(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
      return {};
    }));
  }
  grave.set_mtime(ledger_.object(file).value_or(grave).mtime());
  CO_LET(const Entry found, co_await staging_.write_in_place(grave, patch));
  *grave.mutable_base() = found.base();
  co_return ledger_.set_grave(grave);
}

Async<> Graveyard::vacate(FileId directory) {
  const auto landed = tree_.present(directory);
  if (!landed || directory == kRoot) co_return Result<>{};
  for (const Entry& grave : ledger_.graves()) {
    if (parent_of(grave) != directory) continue;
    const Place place{parent_of(*landed), grave.name()};
    CO_LET(const auto arrival, co_await renamer_.rename(grave, place, std::nullopt));
    CO_TRY(note(grave, place, arrival));
  }
  co_return Result<>{};
}

Task<> Graveyard::sweep() {
  const std::vector<Entry> graves = ledger_.graves();
  std::set<FileId> files;
  for (const Entry& grave : graves) files.insert(id_of(grave));
  const Openers open = co_await find_open(files);
  for (const Entry& grave : graves) {
    if (!open.contains(id_of(grave)) && !ledger_.is_draining(id_of(grave))) co_await erase(grave);
  }
  if (Clock::now() < next_renewal_) co_return;
  next_renewal_ = Clock::now() + kLeftoverAge / 7;
  for (const Entry& grave : ledger_.graves()) {
    std::ignore =
        co_await tree_.in_directory(parent_of(grave), [&](const BackingFile& directory) -> Result<> {
          LET(const Entry found, directory.stat(grave.name()));
          // Setting its mode again shows other jobs that it is no leftover.
          Entry unknown = found;
          unknown.clear_mode();
          return directory.set_attributes(grave.name(), unknown, found);
        });
  }
}

Task<> Graveyard::erase(Entry grave) {
  const auto erased = co_await tree_.in_closed_directory(
      parent_of(grave), [&](const BackingFile& directory) { return directory.remove(grave.name(), false); });
  if (!erased && is_transient(erased.error())) co_return;
  if (!erased && erased.error().code != ENOENT) {
    spdlog::warn("can't remove {} from the backing store: {}", grave.name(), erased.error().text());
  }
  tree_.note_disturbance(parent_of(grave));
  grave.set_removed(true);
  std::ignore = ledger_.set_grave(grave);
}

}  // namespace cistern
