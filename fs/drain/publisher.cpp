#include "fs/drain/publisher.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

namespace cistern {
namespace {

using Kind = Step::Kind;

Failure conflict() {
  return fail(EEXIST,
              "something else has changed it on the backing store; move that away, and the drain goes on");
}

// A file that was renamed over another before it had a version leaves that one standing in for it.
bool is_stand_in(const Entry& landed) { return made_by_job(id_of(landed)) && landed.content_seq() == 0; }

bool is_as_left(const Entry& found, const Entry& landed) {
  if (is_directory(found) && is_directory(landed)) return true;  // Only an empty one is ever removed.
  const Stamp& is = found.base();
  const Stamp& was = landed.base();
  return is.identity() == was.identity() &&
         (!is_file(found) || (is.size() == was.size() && is.mtime() == was.mtime()));
}

// Returns whether the name is taken, as it should be unless someone has deleted it already.
Result<bool> check_occupant(const BackingFile& directory, const std::string& name, const Entry& expected) {
  const auto found = directory.stat(name);
  if (failed_with(found, ENOENT)) return false;
  if (!found) return Failure(found.error());
  if (!is_as_left(*found, expected)) return conflict();
  return true;
}

// Where a patch goes whose file has been deleted: under its own name it would pass for the whole file.
Result<std::string> rescue_file(const BackingFile& directory, const std::string& name) {
  std::string rescue = name.substr(0, 200) + ".rescued-by-cistern";
  if (directory.stat(rescue)) return rescue;
  TRY(directory.open(rescue, O_WRONLY | O_CREAT, 0600));
  spdlog::warn("{} has gone from the backing store; what the job writes to it goes to {}", printable(name),
               printable(rescue));
  return rescue;
}

void take_attributes(Entry& landed, const Entry& entry) {
  if (entry.seq() < landed.seq()) return;  // a version that was confirmed late
  landed.set_seq(entry.seq());
  landed.set_mode(entry.mode());
  landed.set_uid(entry.uid());
  landed.set_gid(entry.gid());
  landed.set_atime(entry.atime());
  landed.set_mtime(entry.mtime());
}

}  // namespace

std::string LinkTargets::translate(const std::string& target) const {
  const std::string& prefix = mount_point.native();
  const bool inside =
      target.starts_with(prefix) && (target.size() == prefix.size() || target[prefix.size()] == '/');
  return inside ? backing.native() + target.substr(prefix.size()) : target;
}

Publisher::Publisher(Cluster& cluster, Ledger& ledger, const Backing& backing, BlockingPool& pool,
                     Staging& staging, LinkTargets links)
    : cluster_(cluster),
      ledger_(ledger),
      backing_(backing),
      pool_(pool),
      staging_(staging),
      links_(std::move(links)) {}

std::optional<Entry> Publisher::present(std::optional<FileId> id) const {
  auto landed = id ? ledger_.landed(*id) : std::nullopt;
  return landed && !landed->removed() ? landed : std::nullopt;
}

bool Publisher::has_landed(FileId file) const {
  const auto landed = present(file);
  return landed && !is_stand_in(*landed);
}

bool Publisher::must_write_in_place(const Entry& file) const {
  const uid_t user = ::geteuid();
  const auto directory = has_landed(id_of(file)) ? ledger_.object(parent_of(file)) : std::nullopt;
  if (!directory) return false;
  if (directory->uid() == user || user == 0) return (directory->mode() & S_IWUSR) == 0;
  return (directory->mode() & (S_IWGRP | S_IWOTH)) == 0 ||
         ((directory->mode() & S_ISVTX) != 0 && file.uid() != user);
}

Result<> Publisher::mark_absent(std::optional<Entry> landed) {
  if (!landed) return {};
  landed->set_removed(true);
  return ledger_.set_landed(*landed);
}

Async<> Publisher::perform(const Step& step) {
  Entry landed = ledger_.landed(id_of(step.entry)).value_or(step.entry);
  auto done = ledger_.database().health();
  if (done) done = co_await dispatch(step, landed);
  if (failed_with(done, ENOENT)) {
    // A directory on the way has been deleted, or the upload has.
    landed = ledger_.landed(id_of(step.entry)).value_or(step.entry);
    done = co_await restore_directory(parent_of(step.kind == Kind::kMove ? step.entry : landed));
    if (done) done = co_await dispatch(step, landed);
  }
  if (done) co_return ledger_.set_landed(landed);
  co_return fail(done.error().code, "can't publish {}: {}", ledger_.describe(id_of(step.entry)),
                 done.error().text());
}

Async<> Publisher::dispatch(const Step& step, Entry& landed) {
  if (step.kind == Kind::kMake || step.kind == Kind::kMakeHidden) return make(step, landed);
  if (step.kind == Kind::kPut) return put(step, landed);
  if (step.kind == Kind::kPatch) return patch(step, landed);
  if (step.kind == Kind::kMove) return move(step, landed);
  if (step.kind == Kind::kHide) return hide(landed);
  if (step.kind == Kind::kRemove) return remove(landed);
  return set_attributes(step.entry, landed);
}

Async<> Publisher::make(const Step& step, Entry& landed) {
  if (is_file(landed)) {
    landed.set_removed(true);
    landed.set_content_seq(0);
    co_return Result<>{};
  }
  const std::string target = links_.translate(landed.target());
  CO_TRY(co_await in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
    auto found = directory.stat(landed.name());
    if (failed_with(found, ENOENT)) {
      if (step.kind == Kind::kMakeHidden) landed.set_name(hidden_name());
      TRY(is_directory(landed) ? directory.make_directory(landed.name(), landed.mode() & 07777U)
                               : directory.make_symlink(landed.name(), target));
      found = directory.stat(landed.name());
    }
    if (!found) return Failure(found.error());
    // The same directory or link, made by someone else, is no conflict.
    if ((found->mode() & S_IFMT) != (landed.mode() & S_IFMT) || found->target() != target) return conflict();
    *landed.mutable_base() = found->base();
    if (is_directory(landed)) return {};
    Entry timed = *found;
    timed.set_mtime(landed.mtime());
    return set_attributes_leniently(directory, landed.name(), *found, timed);
  }));
  unsynced_.insert(parent_of(landed));
  added_since_sync_ = true;
  co_return Result<>{};
}

Async<> Publisher::put(const Step& step, Entry& landed) {
  CO_LET(const Staging::Staged staged, co_await staging_.staged(step));
  const auto replaced = present(step.replaced);
  const auto occupant = landed.removed() ? replaced : landed;
  take_attributes(landed, step.entry);
  *landed.mutable_base() = staged.found.base();
  // Attributes that were set after the upload began.
  if (landed.seq() != staged.attributes_seq) {
    CO_TRY(co_await in_directory(staged.directory, [&](const BackingFile& directory) -> Result<> {
      TRY(set_attributes_leniently(directory, staged.name, staged.found, landed));
      if (const auto found = directory.stat(staged.name)) *landed.mutable_base() = found->base();
      return {};
    }));
  }
  const Place from{staged.directory, staged.name};
  const Place to = place_of(landed);
  CO_LET(const bool found, co_await rename(from, landed.base().identity(), to, occupant));
  staging_.forget(step);
  if (!found) co_return fail(ENOENT);
  landed.set_removed(false);
  landed.set_content_seq(step.entry.content_seq());
  co_return mark_absent(replaced);
}

Async<> Publisher::patch(const Step& step, Entry& landed) {
  Upload upload;
  upload.set_name(landed.name());
  CO_TRY(co_await in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
    LET(const Entry itself, directory.stat());
    upload.set_directory_identity(itself.base().identity());
    const auto found = directory.stat(landed.name());
    if (failed_with(found, ENOENT)) {
      LET(*upload.mutable_name(), rescue_file(directory, landed.name()));
      return {};
    }
    if (!found) return Failure(found.error());
    // Not its size or time: a patch that failed halfway has changed those.
    if (found->base().identity() != landed.base().identity()) return conflict();
    return {};
  }));
  take_attributes(landed, step.entry);
  CO_LET(const Path path, ledger_.landed_path(parent_of(landed)));
  upload.mutable_directory()->Assign(path.begin(), path.end());
  upload.set_in_place(true);
  *upload.mutable_layout() = step.layout.store();
  *upload.mutable_attributes() = landed;
  CO_LET(const Entry found,
         co_await cluster_.call<Entry>(best_uploader(upload, cluster_.self()), upload, kNoDeadline));
  *landed.mutable_base() = found.base();
  landed.set_content_seq(step.entry.content_seq());
  co_return Result<>{};
}

Async<> Publisher::move(const Step& step, Entry& landed) {
  const auto replaced = present(step.replaced);
  const Place to = place_of(step.entry);
  if (replaced && is_directory(*replaced)) CO_TRY(co_await staging_.vacate(id_of(*replaced)));
  if (!landed.removed() && is_stand_in(landed)) CO_TRY(co_await remove(landed));
  if (landed.removed()) {
    landed.set_removed(!replaced);
    if (replaced) *landed.mutable_base() = replaced->base();
  } else if (const Place from = place_of(landed); from != to) {
    CO_TRY(co_await rename(from, landed.base().identity(), to, replaced));
  }
  move_to(landed, to);
  co_return mark_absent(replaced);
}

Async<> Publisher::hide(Entry& landed) {
  if (landed.removed() || is_reserved(place_of(landed))) co_return Result<>{};
  if (added_since_sync_) CO_TRY(co_await sync_directories());
  const Place from = place_of(landed);
  const Place to{from.first, hidden_name()};
  const std::optional<Entry> nothing;
  const auto hidden = co_await rename(from, landed.base().identity(), to, nothing);
  added_since_sync_ = false;
  if (hidden && *hidden) move_to(landed, to);
  if (!hidden && hidden.error().code != ENOENT) co_return Failure(hidden.error());
  co_return Result<>{};
}

Async<> Publisher::remove(Entry& landed) {
  if (landed.removed()) co_return Result<>{};
  // A successor must be durable before its predecessor goes.
  if (added_since_sync_) CO_TRY(co_await sync_directories());
  if (is_directory(landed)) CO_TRY(co_await staging_.vacate(id_of(landed)));
  const auto removed =
      co_await in_directory(parent_of(landed), [&](const BackingFile& directory) -> Result<> {
        LET(const bool there, check_occupant(directory, landed.name(), landed));
        return there ? directory.remove(landed.name(), is_directory(landed)) : Result<>{};
      });
  if (failed_with(removed, ENOTEMPTY)) {
    co_await unhide(id_of(landed));
    co_return fail(EEXIST, "the job removed it, but it holds files that the job never saw; move them away");
  }
  if (!removed && removed.error().code != ENOENT) co_return removed;
  unsynced_.insert(parent_of(landed));
  landed.set_removed(true);
  co_return Result<>{};
}

Async<> Publisher::set_attributes(const Entry& wanted, Entry& landed) {
  const Entry before = landed;
  take_attributes(landed, wanted);
  if (landed.removed() || is_stand_in(landed)) co_return Result<>{};
  if (is_directory(landed) && (landed.mode() & S_IWUSR) == 0) CO_TRY(co_await staging_.vacate(id_of(landed)));
  const FileId parent = id_of(landed) == kRoot ? kRoot : parent_of(landed);
  co_return co_await in_directory(parent, [&](const BackingFile& directory) -> Result<> {
    LET(const bool there, check_occupant(directory, landed.name(), before));
    if (!there) return {};
    TRY(set_attributes_leniently(directory, landed.name(), before, landed));
    LET(const Entry found, directory.stat(landed.name()));
    *landed.mutable_base() = found.base();
    return {};
  });
}

Async<bool> Publisher::rename(const Place& from, uint64_t identity, const Place& to,
                              const std::optional<Entry>& occupant) {
  CO_LET(const Path source_path, ledger_.landed_path(from.first));
  bool found = true;
  CO_TRY(co_await in_directory(to.first, [&](const BackingFile& destination) -> Result<> {
    auto moved = [&]() -> Result<> {
      LET(const BackingFile source, backing_.directory(source_path));
      LET(const Entry there, source.stat(from.second));
      if (there.base().identity() != identity) return conflict();
      LET(const bool replace, occupant ? check_occupant(destination, to.second, *occupant) : false);
      return source.rename(from.second, destination, to.second, replace);
    }();
    if (moved) return {};
    // A network store can carry out a rename and report failure.
    const auto arrived = destination.stat(to.second);
    if (arrived && arrived->base().identity() == identity) return {};
    found = moved.error().code != ENOENT;
    if (!found) return {};
    if (moved.error().code == EEXIST) return conflict();
    return moved;
  }));
  unsynced_.insert({from.first, to.first});
  added_since_sync_ = true;
  co_return found;
}

Async<> Publisher::restore_directory(FileId directory) {
  auto landed = present(directory);
  if (directory == kRoot || !landed) co_return Result<>{};
  CO_TRY(co_await restore_directory(parent_of(*landed)));
  CO_TRY(co_await in_directory(parent_of(*landed), [&](const BackingFile& parent) -> Result<> {
    if (!failed_with(parent.stat(landed->name()), ENOENT)) return {};
    TRY(parent.make_directory(landed->name(), landed->mode() & 07777U));
    LET(const Entry made, parent.stat(landed->name()));
    *landed->mutable_base() = made.base();
    return {};
  }));
  unsynced_.insert(parent_of(*landed));
  co_return ledger_.set_landed(*landed);
}

// Someone else's files must not vanish with a tree that the job has deleted.
Task<> Publisher::unhide(FileId directory) {
  const std::optional<Entry> nothing;
  for (auto landed = present(directory); landed; landed = present(parent_of(*landed))) {
    const auto object = ledger_.object(id_of(*landed));
    const Place from = place_of(*landed);
    if (!object || !object->removed() || !is_reserved(from)) continue;
    const Place to{from.first, object->name()};
    const auto renamed = co_await rename(from, landed->base().identity(), to, nothing);
    if (!renamed.value_or(false)) continue;
    move_to(*landed, to);
    std::ignore = ledger_.set_landed(*landed);
  }
}

Async<> Publisher::in_directory(FileId directory, Work work) {
  CO_LET(const Path path, ledger_.landed_path(directory));
  co_return co_await pool_.run([&]() -> Result<> {
    LET(const BackingFile opened, backing_.directory(path));
    return work(opened);
  });
}

Async<> Publisher::sync_directories() {
  for (const FileId id : unsynced_) {
    const auto synced = co_await in_directory(id, &BackingFile::sync_names);
    if (!synced && synced.error().code != ENOENT) co_return synced;
  }
  unsynced_.clear();
  added_since_sync_ = false;
  co_return Result<>{};
}

Async<> Publisher::finish(const std::map<FileId, FileTime>& directory_times) {
  std::set<FileId> directories = staging_.take_disturbed();
  directories.insert(unsynced_.begin(), unsynced_.end());
  for (const auto& [id, time] : directory_times) directories.insert(id);
  for (const FileId id : directories) {
    auto landed = present(id);
    if (!landed) continue;
    if (directory_times.contains(id)) landed->set_mtime(directory_times.at(id));
    CO_TRY(ledger_.set_landed(*landed));
    Entry unknown = *landed;
    unknown.set_mtime(landed->mtime() - 1);
    // Only a directory's owner may set its time, and nobody has asked for this one.
    std::ignore = co_await in_directory(
        id, [&](const BackingFile& directory) { return directory.set_attributes(".", unknown, *landed); });
  }
  const auto synced = co_await sync_directories();
  if (!synced) co_return fail(synced.error().code, "can't sync the backing store: {}", synced.error().text());
  co_return Result<>{};
}

}  // namespace cistern
