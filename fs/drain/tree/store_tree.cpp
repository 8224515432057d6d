#include "fs/drain/tree/store_tree.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern {

StoreTree::StoreTree(Term& term, Ledger& ledger, const Backing& backing, BlockingPool& pool)
    : term_(term),
      cluster_(term.cluster()),
      ledger_(ledger),

      backing_(backing.fenced([&cluster = term.cluster()] { return cluster.has_lease(); })),
      pool_(pool) {}

std::string StoreTree::hidden_name(Hiding purpose, uint64_t object) const {
  return cistern::hidden_name(cluster_.epoch().job(), stable_hash({std::to_underlying(purpose), object}));
}

std::optional<Entry> StoreTree::present(std::optional<FileId> id) const {
  auto landed = id ? ledger_.landed(*id) : std::nullopt;
  return landed && !landed->removed() ? landed : std::nullopt;
}

Async<> StoreTree::in_directory(FileId directory, Work work) {
  CO_LET(Path path, ledger_.landed_path(directory));
  co_return co_await at_path(std::move(path), std::move(work));
}

Async<> StoreTree::at_path(Path path, Work work) {
  co_return co_await pool_.run([&]() -> Result<> {
    const auto attempt = [&](bool afresh) -> Result<> {
      LET(const BackingFile opened, backing_.directory(path, afresh));
      return work(opened);
    };
    auto done = attempt(false);
    return failed_with(done, ESTALE) ? attempt(true) : done;
  });
}

Async<> StoreTree::between(Path from, Path to, WorkInTwo work) {
  co_return co_await at_path(std::move(to), [&](const BackingFile& destination) -> Result<> {
    LET(const BackingFile source, backing_.directory(from));
    return work(source, destination);
  });
}

Task<> StoreTree::set_mode(FileId directory, mode_t added) {
  const auto landed = present(directory);
  if (!landed) co_return;
  Entry wanted = *landed;
  wanted.set_mode(landed->mode() | added);
  Entry unknown = wanted;
  unknown.clear_mode();
  std::ignore = co_await in_directory(
      directory == kRoot ? kRoot : parent_of(*landed),
      [&](const BackingFile& parent) { return parent.set_attributes(landed->name(), unknown, wanted); });
}

Async<> StoreTree::with_access(std::vector<FileId> directories, std::function<Async<>()> attempt) {
  auto done = co_await attempt();
  if (!failed_with(done, EACCES)) co_return done;
  // From the top down. One that someone else has closed is open as far as the ledger knows, and stays closed.
  std::vector<FileId> closed;
  for (const FileId start : directories) {
    const auto known = std::ssize(closed);
    for (auto landed = present(start); landed; landed = present(parent_of(*landed))) {
      if (!is_directory(*landed) || (landed->mode() & S_IRWXU) == S_IRWXU || landed->uid() != ::geteuid())
        continue;
      if (std::ranges::count(closed, id_of(*landed)) == 0)
        closed.insert(closed.begin() + known, id_of(*landed));
    }
  }
  if (closed.empty()) co_return done;
  for (const FileId directory : closed) co_await set_mode(directory, S_IRWXU);
  done = co_await attempt();
  for (auto directory = closed.rbegin(); directory != closed.rend(); ++directory)
    co_await set_mode(*directory, 0);
  co_return done;
}

Async<> StoreTree::in_closed_directory(FileId directory, Work work) {
  const std::vector directories{directory};
  co_return co_await with_access(directories, [&] { return in_directory(directory, work); });
}

Async<> StoreTree::restore(FileId directory) {
  auto landed = present(directory);
  if (directory == kRoot || !landed) co_return Result<>{};
  CO_TRY(co_await restore(parent_of(*landed)));
  CO_TRY(co_await in_directory(parent_of(*landed), [&](const BackingFile& parent) -> Result<> {
    if (!failed_with(parent.stat_afresh(landed->name()), ENOENT)) return {};
    if (is_hidden(landed->name())) return half_built_is_gone();
    TRY(parent.make(landed->name(), *landed));
    LET(const Entry made, parent.stat(landed->name()));
    *landed->mutable_base() = made.base();
    return {};
  }));
  note_change(parent_of(*landed));
  co_return ledger_.set_landed(*landed);
}

Async<struct statvfs> StoreTree::space() {
  co_return co_await pool_.run([this] { return backing_.space(); });
}

void StoreTree::probe() {
  if (std::exchange(probing_, true)) return;
  term_.spawn([this]() -> Task<> {
    std::ignore = co_await pool_.run([this] { return backing_.space(); });
    probing_ = false;
  });
}

void StoreTree::note_change(FileId directory) {
  unsynced_.insert(directory);
  note_disturbance(directory);
}

void StoreTree::note_addition(FileId directory) {
  note_change(directory);
  added_since_sync_ = true;
}

Async<> StoreTree::sync_additions() {
  if (added_since_sync_) CO_TRY(co_await sync());
  co_return Result<>{};
}

Async<> StoreTree::sync() {
  for (const FileId id : std::set(unsynced_)) {
    const auto synced = co_await in_closed_directory(id, &BackingFile::sync_names);
    if (!synced && synced.error().code != ENOENT && synced.error().code != EACCES)
      co_return fail(synced.error(), "can't sync the backing store: {}", synced.error().text());
  }
  unsynced_.clear();
  added_since_sync_ = false;
  co_return Result<>{};
}

Async<> StoreTree::finish(const std::map<FileId, FileTime>& directory_times) {
  std::set<FileId> directories = std::exchange(disturbed_, {});

  for (const auto& [id, time] : directory_times) directories.insert(id);
  for (const FileId id : directories) {
    auto landed = present(id);
    if (!landed) continue;
    if (directory_times.contains(id)) landed->set_mtime(directory_times.at(id));
    CO_TRY(ledger_.set_landed(*landed));
    Entry unknown = *landed;
    unknown.set_mtime(landed->mtime() - 1);
    // Only a directory's owner may set its time, and nobody has asked for this one.
    const auto timed = co_await in_closed_directory(
        id, [&](const BackingFile& directory) { return directory.set_attributes(".", unknown, *landed); });
    if (!timed && timed.error().code == ETIMEDOUT) {
      disturbed_.merge(directories);
      co_return timed;
    }
  }

  co_return co_await sync();
}

}  // namespace cistern
