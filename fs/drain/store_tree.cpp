#include "fs/drain/store_tree.hpp"

#include <spdlog/spdlog.h>

#include <thread>

namespace cistern {
namespace {

// BeeGFS renames no file that is open, and the job's own reads keep one open for a moment.
constexpr Duration kBusyPatience = 500ms;

}  // namespace

Result<> rename_over(const BackingFile& source, const std::string& name, uint64_t identity,
                     const BackingFile& destination, const std::string& new_name,
                     const std::optional<Entry>& occupant) {
  const auto has_arrived = [&]() -> Result<bool> {
    const auto arrived = destination.stat_afresh(new_name);
    if (!arrived && is_transient(arrived.error())) return Failure(arrived.error());
    if (!arrived || arrived->base().identity() != identity) return false;
    // Where a link stands in for the rename, its second half may be left.
    if (auto removed = is_hidden(name) ? source.remove(name, false) : Result<>{};
        !removed && is_transient(removed.error()))
      return Failure(removed.error());
    return true;
  };
  const auto occupied = occupant ? check_occupant(destination, new_name, *occupant) : false;
  if (!occupied) {
    LET(const bool arrived, is_hidden(name) ? has_arrived() : false);
    return arrived ? Result<>{} : Failure(occupied.error());
  }
  const bool replace = *occupied;
  // A name whose delete was held back may be another of the same file, and a rename would then do nothing.
  if (replace && occupant->base().identity() == identity && !is_hidden(name))
    return source.remove(name, false);
  auto moved = source.rename(name, destination, new_name, replace);
  if (failed_with(moved, EEXIST) || failed_with(moved, ESTALE)) {
    destination.refresh();
    moved = source.rename(name, destination, new_name, replace);
  }
  for (Duration pause = 1ms; failed_with(moved, EBUSY) && pause < kBusyPatience; pause *= 2) {
    std::this_thread::sleep_for(pause);
    moved = source.rename(name, destination, new_name, replace);
  }
  if (moved) return {};
  // A network store can carry out a rename and report failure.
  LET(const bool arrived, has_arrived());
  return arrived ? Result<>{} : moved;
}

bool is_as_left(const Entry& found, const Entry& landed) {
  if (is_directory(found) && is_directory(landed)) return true;  // Only an empty one is ever removed.
  // A linked file's stamp is noted under only one of its names.
  if (!is_file(found) || landed.linked()) return found.base().identity() == landed.base().identity();
  return same_version(found.base(), landed.base());
}

Failure half_built_is_gone() {
  return fail(EEXIST, "the hidden directory in which it was being built has been removed");
}

Failure conflict() {
  return fail(EEXIST,
              "something else has changed it on the backing store; move that away, and the drain goes on");
}

Result<bool> check_occupant(const BackingFile& directory, const std::string& name, const Entry& expected) {
  const auto found =
      directory.stat_expecting(name, [&](const Entry& is) { return is_as_left(is, expected); });
  if (failed_with(found, ENOENT)) return false;
  if (!found) return Failure(found.error());
  if (!is_as_left(*found, expected)) return conflict();
  return true;
}

StoreTree::StoreTree(Cluster& cluster, Ledger& ledger, BurstLog& log, const Backing& backing,
                     BlockingPool& pool)
    : cluster_(cluster),
      ledger_(ledger),
      log_(log),
      backing_(backing.fenced([&cluster] { return cluster.has_lease(); })),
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

// Runs `work` if the object is in its place and has yet to arrive.
Async<StoreTree::Arrival> StoreTree::transfer(const Entry& object, const Place& to, WorkInTwo work,
                                              Stamp* as_found) {
  CO_LET(const Path source_path, ledger_.landed_path(parent_of(object)));
  const uint64_t identity = object.base().identity();
  bool found = true;
  CO_TRY(co_await in_directory(to.first, [&](const BackingFile& destination) -> Result<> {
    const auto source = backing_.directory(source_path);
    const auto there = source ? source->stat_expecting(object.name(), identity) : Failure(source.error());
    if (there && there->base().identity() == identity) {
      if (as_found != nullptr) *as_found = there->base();
      auto done = work(*source, destination);
      return failed_with(done, EEXIST) ? conflict() : done;
    }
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
  note_change(parent_of(object));
  note_change(to.first);
  if (!is_hidden(to.second)) note_addition(to.first);
  co_return found ? Arrival(object.base()) : std::nullopt;
}

Async<StoreTree::Arrival> StoreTree::rename(Entry object, Place to, std::optional<Entry> occupant,
                                            Stamp* as_found) {
  const WorkInTwo work = [&](const BackingFile& source, const BackingFile& destination) {
    return rename_over(source, object.name(), object.base().identity(), destination, to.second, occupant);
  };
  Result<Arrival> moved = fail(EXDEV);
  if (!log_.recall(object.base().identity())) moved = co_await transfer(object, to, work, as_found);
  if (is_directory(object) || (!failed_with(moved, EXDEV) && !failed_with(moved, EBUSY))) co_return moved;
  co_return co_await move_by_copy(object, to, occupant);
}

// A checkpoint's files are named one at a time, so each call that this saves counts thousands of times.
Async<StoreTree::Arrival> StoreTree::name_upload(Entry upload, Place to, std::optional<Entry> occupant) {
  if (occupant || log_.recall(upload.base().identity())) co_return co_await rename(upload, to, occupant);
  CO_LET(const Path source_path, ledger_.landed_path(parent_of(upload)));
  CO_LET(const Path path, ledger_.landed_path(to.first));
  // Nobody else can take a name in a directory that is built out of sight.
  const bool is_ours = std::ranges::any_of(path, [](const std::string& name) { return is_hidden(name); });
  const auto named =
      co_await between(source_path, path, [&](const BackingFile& source, const BackingFile& destination) {
        return source.rename(upload.name(), destination, to.second, is_ours);
      });
  if (!named) co_return co_await rename(upload, to, occupant);
  note_change(parent_of(upload));
  note_addition(to.first);
  co_return upload.base();
}

Async<StoreTree::Arrival> StoreTree::link(Entry file, Place to) {
  const WorkInTwo work = [&](const BackingFile& source, const BackingFile& destination) {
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
  cluster_.loop().spawn([this]() -> Task<> {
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
      co_return fail(synced.error().code, "can't sync the backing store: {}", synced.error().text());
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
