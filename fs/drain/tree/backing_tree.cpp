#include "fs/drain/tree/backing_tree.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {

BackingTree::BackingTree(Term& term, Journal& journal, const Backing& backing, BlockingPool& pool)
    : term_(term),
      cluster_(term.cluster()),
      journal_(journal),

      backing_(backing.fenced([&cluster = term.cluster()] { return cluster.has_lease(); })),
      pool_(pool) {}

std::string BackingTree::hidden_name(Hiding purpose, uint64_t object) const {
  return fs::hidden_name(cluster_.epoch().job(), stable_hash({std::to_underlying(purpose), object}));
}

std::optional<Entry> BackingTree::present(std::optional<FileId> id) const {
  auto published = id ? journal_.published(*id) : std::nullopt;
  return published && !published->removed() ? published : std::nullopt;
}

Async<> BackingTree::in_directory(FileId directory, Work work) {
  CO_LET(Path path, journal_.published_path(directory));
  co_return co_await at_path(std::move(path), std::move(work));
}

Async<> BackingTree::at_path(Path path, Work work) {
  co_return co_await pool_.run([&]() -> Result<> {
    const auto attempt = [&](bool afresh) -> Result<> {
      LET(const BackingFile opened, backing_.directory(path, afresh));
      return work(opened);
    };
    auto done = attempt(false);
    return failed_with(done, ESTALE) ? attempt(true) : done;
  });
}

Async<> BackingTree::between(Path from, Path to, WorkInTwo work) {
  co_return co_await at_path(std::move(to), [&](const BackingFile& destination) -> Result<> {
    LET(const BackingFile source, backing_.directory(from));
    return work(source, destination);
  });
}

Task<> BackingTree::set_mode(FileId directory, mode_t added) {
  const auto published = present(directory);
  if (!published) co_return;
  Entry wanted = *published;
  wanted.set_mode(published->mode() | added);
  Entry unknown = wanted;
  unknown.clear_mode();
  std::ignore = co_await in_directory(
      directory == kRoot ? kRoot : parent_of(*published),
      [&](const BackingFile& parent) { return parent.set_attributes(published->name(), unknown, wanted); });
}

Async<> BackingTree::with_access(std::vector<FileId> directories, std::function<Async<>()> attempt) {
  auto done = co_await attempt();
  if (!failed_with(done, EACCES)) co_return done;
  // From the top down. One that someone else has closed is open as far as the journal knows, and stays
  // closed.
  std::vector<FileId> closed;
  for (const FileId start : directories) {
    const auto known = std::ssize(closed);
    for (auto published = present(start); published; published = present(parent_of(*published))) {
      if (!is_directory(*published) || (published->mode() & S_IRWXU) == S_IRWXU ||
          published->uid() != ::geteuid())
        continue;
      if (std::ranges::count(closed, id_of(*published)) == 0)
        closed.insert(closed.begin() + known, id_of(*published));
    }
  }
  if (closed.empty()) co_return done;
  for (const FileId directory : closed) co_await set_mode(directory, S_IRWXU);
  done = co_await attempt();
  for (auto directory = closed.rbegin(); directory != closed.rend(); ++directory)
    co_await set_mode(*directory, 0);
  co_return done;
}

Async<> BackingTree::in_closed_directory(FileId directory, Work work) {
  const std::vector directories{directory};
  co_return co_await with_access(directories, [&] { return in_directory(directory, work); });
}

Async<> BackingTree::restore(FileId directory) {
  auto published = present(directory);
  if (directory == kRoot || !published) co_return Result<>{};
  CO_TRY(co_await restore(parent_of(*published)));
  CO_TRY(co_await in_directory(parent_of(*published), [&](const BackingFile& parent) -> Result<> {
    if (!failed_with(parent.stat_afresh(published->name()), ENOENT)) return {};
    if (is_hidden(published->name())) return half_built_is_gone();
    TRY(parent.make(published->name(), *published));
    LET(const Entry made, parent.stat(published->name()));
    *published->mutable_base() = made.base();
    return {};
  }));
  note_change(parent_of(*published));
  co_return journal_.set_published(*published);
}

Async<struct statvfs> BackingTree::space() {
  co_return co_await pool_.run([this] { return backing_.space(); });
}

void BackingTree::probe() {
  if (std::exchange(probing_, true)) return;
  term_.spawn([this]() -> Task<> {
    std::ignore = co_await pool_.run([this] { return backing_.space(); });
    probing_ = false;
  });
}

void BackingTree::note_change(FileId directory) {
  unsynced_.insert(directory);
  note_disturbance(directory);
}

void BackingTree::note_addition(FileId directory) {
  note_change(directory);
  added_since_sync_ = true;
}

Async<> BackingTree::sync_additions() {
  if (added_since_sync_) CO_TRY(co_await sync());
  co_return Result<>{};
}

// Closed ones are opened one at a time, since they may share an ancestor.
Task<std::vector<Result<>>> BackingTree::in_each(const std::set<FileId>& directories,
                                                 std::function<Work(FileId)> work_for) {
  const std::vector ids(directories.begin(), directories.end());
  std::vector<Result<>> outcomes(ids.size());
  std::ignore =
      co_await for_each_concurrently(cluster_.loop(), ids.size(), kCallsAtOnce, [&](size_t index) -> Async<> {
        outcomes[index] = co_await in_directory(ids[index], work_for(ids[index]));
        co_return Result<>{};
      });
  for (size_t index = 0; index < ids.size(); ++index) {
    if (failed_with(outcomes[index], EACCES))
      outcomes[index] = co_await in_closed_directory(ids[index], work_for(ids[index]));
  }
  co_return outcomes;
}

Async<> BackingTree::sync() {
  const auto outcomes = co_await in_each(unsynced_, [](FileId) { return Work(&BackingFile::sync_names); });
  for (const Result<>& synced : outcomes) {
    if (!synced && synced.error().code != ENOENT && synced.error().code != EACCES)
      co_return fail(synced.error(), "can't sync the backing store: {}", synced.error().text());
  }
  unsynced_.clear();
  added_since_sync_ = false;
  co_return Result<>{};
}

Async<> BackingTree::finish(const std::map<FileId, FileTime>& directory_times) {
  std::set<FileId> directories = std::exchange(disturbed_, {});

  for (const auto& [id, time] : directory_times) directories.insert(id);
  std::erase_if(directories, [&](FileId id) { return !present(id); });
  for (const auto& [id, time] : directory_times) {
    auto published = present(id);
    if (published) published->set_mtime(time);
    if (published) CO_TRY(journal_.set_published(*published));
  }
  const auto set_time = [&](FileId id) -> Work {
    return [published = present(id).value_or(Entry())](const BackingFile& directory) {
      Entry unknown = published;
      unknown.set_mtime(published.mtime() - 1);
      return directory.set_attributes(".", unknown, published);
    };
  };
  const auto outcomes = co_await in_each(directories, set_time);
  // Only a directory's owner may set its time, and nobody has asked for this one.
  for (const Result<>& timed : outcomes) {
    if (!failed_with(timed, ETIMEDOUT)) continue;
    disturbed_.merge(directories);
    co_return timed;
  }

  co_return co_await sync();
}

}  // namespace cistern::fs
