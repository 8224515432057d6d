#include "fs/drain/upload/stale_uploads.hpp"

#include <spdlog/spdlog.h>

#include "fs/backing/copy.hpp"

namespace cistern::fs {

Task<> StaleUploads::clear() {
  const std::vector<Entry> stale = std::exchange(stale_, {});
  std::ignore = co_await for_each_concurrently(cluster_.loop(), stale.size(), BackingTree::kCallsAtOnce,
                                               [&](size_t index) -> Async<> {
                                                 const auto erased = co_await erase(stale[index]);
                                                 if (!erased) stale_.push_back(stale[index]);
                                                 co_return Result<>{};
                                               });
}

void StaleUploads::note_suspect(const std::string& key, const google::protobuf::MessageLite& row) {
  if (!term_.is_active()) return;
  Batch batch;
  put_row(batch, key, row);
  std::ignore = journal_.write(batch);  // The error is sticky.
}

void StaleUploads::suspect(FileId directory) {
  Entry row;
  row.set_id(raw(directory));
  note_suspect(row_key(table::kSuspect, raw(directory)), row);
}

void StaleUploads::suspect_path(const google::protobuf::RepeatedPtrField<std::string>& path) {
  Located row;
  *row.mutable_path() = path;
  note_suspect(row_key(table::kSuspectPath, stable_hash({}, row.SerializeAsString())), row);
}

Task<> StaleUploads::search() {
  std::vector<FileId> directories;
  std::vector<Path> paths;
  journal_.database().scan({table::kSuspect}, {}, [&](std::string_view, std::string_view value) {
    directories.push_back(id_of(parse_row<Entry>(value)));
    return true;
  });
  journal_.database().scan({table::kSuspectPath}, {}, [&](std::string_view, std::string_view value) {
    const auto row = parse_row<Located>(value);
    paths.emplace_back(row.path().begin(), row.path().end());
    return true;
  });
  const uint64_t job = cluster_.epoch().job();
  // Else a recovery may go on with a hidden directory.
  const bool is_drained = journal_.pending().empty();
  bool has_found = false;
  const BackingTree::Work clear = [&](const BackingFile& directory) {
    directory.refresh();
    return directory.list([&](std::span<const std::string> names) -> Result<> {
      for (const std::string& name : names) {
        if (is_drained && is_hidden_by(name, job)) {
          has_found = remove_tree(directory, name) || has_found;
        } else if (is_hidden_by(name, job) || is_lasting_hidden_by(name, job)) {
          has_found = directory.remove(name, false) || has_found;
        }
      }
      return {};
    });
  };
  // What fails here is left to the next job.
  for (const FileId directory : directories) {
    std::ignore = co_await tree_.in_closed_directory(directory, clear);
    if (std::exchange(has_found, false)) tree_.note_disturbance(directory);
  }
  for (const Path& path : paths) std::ignore = co_await tree_.at_path(path, clear);
}

Async<> StaleUploads::erase(Entry hidden) {
  tree_.note_disturbance(parent_of(hidden));
  const auto erased =
      co_await tree_.in_closed_directory(parent_of(hidden), [&](const BackingFile& directory) -> Result<> {
        TRY(directory.stat_expecting(hidden.name(), hidden.base().identity()));
        return directory.remove(hidden.name(), false);
      });
  if (!erased && is_transient(erased.error())) co_return erased;
  if (!erased && erased.error().code != ENOENT)
    spdlog::warn("can't remove {} from the backing store: {}", hidden.name(), erased.error().text());
  Batch batch;
  erase_row(batch, upload_key(hidden));
  co_return journal_.write(batch);
}

}  // namespace cistern::fs
