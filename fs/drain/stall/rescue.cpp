#include "fs/drain/stall/rescue.hpp"

#include <fcntl.h>

#include <ranges>

#include "fs/drain/tree/checked_rename.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {

Rescue::Rescue(Cluster& cluster, Journal& journal, BackingTree& tree, UploadDispatcher& dispatcher,
               std::string job_name)
    : cluster_(cluster),
      journal_(journal),
      tree_(tree),
      dispatcher_(dispatcher),
      folder_(tree, std::move(job_name)) {}

void Rescue::forget() {
  folder_.forget();
  copies_.clear();
  lost_.clear();
}

Async<> Rescue::make_folder() {
  const Records& pending = journal_.pending();
  return folder_.make(pending.empty() ? Path() : journal_.path(parent_of(pending.front().entry())));
}

Path Rescue::path_for(FileId id) const {
  // Something else may have the name by now under which a linked file was written.
  const Entry object = journal_.object(id).value_or(Entry());
  if (object.linked() && id_of(journal_.named(dentry_of(object)).value_or(object)) != file_of(object))
    return folder_.path_for({fmt::format("{}~{:016x}", object.name(), raw(id))});
  return folder_.path_for(journal_.path(id));
}

Async<> Rescue::copy(const LossReport& losses) {
  struct Version {
    Layout written;
    Layout closed;
    std::optional<Entry> entry;
    Seq whole_since = 0;
  };
  std::map<FileId, Version> versions;
  for (const Record& record : journal_.pending().all()) {
    if (record.kind() != Record::WRITE || record.entry().removed()) continue;
    const auto published = tree_.present(id_of(record.entry()));
    // The burst that is held up may have got that far.
    if (published && published->content_seq() >= record.seq() &&
        journal_.published_path(id_of(*published)).value_or(Path()) == journal_.path(id_of(*published)))
      continue;
    const auto [place, first] = versions.try_emplace(id_of(record.entry()));
    Version& version = place->second;
    if (first && (!published || is_stand_in(*published))) version.written.truncate(0);
    version.written.apply(Layout(record.patch()));
    if (Layout(record.patch()).whole()) version.whole_since = record.seq();
    if (record.confirmed()) version.closed = version.written;
    if (record.confirmed()) version.entry = record.entry();
  }
  std::erase_if(versions, [&](const auto& item) {
    const auto object = journal_.object(item.first);
    return !item.second.entry || !object || object->removed();
  });

  // What the job has deleted or moved since goes first, since something else may need its name.
  for (const auto& [id, copy] : std::map(copies_)) {
    Path path = path_for(id);
    if (!copy.whole) path.back() = copy.path.back();
    if (versions.contains(id) && copy.path == path) continue;
    co_await erase(copy);
    copies_.erase(id);
  }
  lost_.clear();
  for (const auto& [id, seq] : losses.files) lost_.insert(id);
  std::vector<const Version*> outdated;
  for (const auto& [id, version] : versions) {
    // It may have been written anew since.
    if (losses.files.contains(id) && version.whole_since <= losses.files.at(id)) continue;
    if (!copies_.contains(id) || copies_.at(id).version != version.entry->content_seq())
      outdated.push_back(&version);
  }
  if (!outdated.empty()) CO_TRY(co_await make_folder());
  CO_TRY(co_await for_each_concurrently(cluster_.loop(), outdated.size(), 8, [&](size_t index) {
    return copy_file(*outdated[index]->entry, outdated[index]->closed);
  }));
  co_return co_await remove_unnamed();
}

// Else they would move with a directory that is salvaged, to where nobody looks for them.
Async<> Rescue::remove_unnamed() {
  while (!unnamed_.empty()) {
    const std::string name = unnamed_.begin()->first;
    const Path directory = unnamed_.begin()->second;
    const BackingTree::Work remove = [&](const BackingFile& opened) { return opened.remove(name, false); };
    const auto removed = co_await tree_.at_path(directory, remove);
    if (!removed && is_transient(removed.error())) co_return removed;
    unnamed_.erase(name);
  }
  co_return Result<>{};
}

Async<> Rescue::copy_file(Entry version, Layout layout) {
  Copy copy{.version = version.content_seq(), .path = path_for(id_of(version)), .whole = layout.whole()};
  if (!copy.whole) copy.path.back() += ".changes";
  const Path directory(copy.path.begin(), copy.path.end() - 1);
  CO_LET(const Entry made, co_await folder_.make_directories(directory));

  Upload upload;
  upload.mutable_directory()->Assign(directory.begin(), directory.end());
  upload.set_directory_identity(made.base().identity());
  upload.set_name(hidden_name(cluster_.epoch().job(), random_number()));
  *upload.mutable_layout() = layout.to_stored();
  *upload.mutable_attributes() = version;
  unnamed_[upload.name()] = directory;
  auto uploaded = co_await dispatcher_.send_outside_mount(upload);
  if (failed_with(uploaded, ErrorKind::kDataLost)) {
    lost_.insert(id_of(version));
    co_return Result<>{};
  }
  CO_LET(copy.found, std::move(uploaded));
  CO_TRY(co_await tree_.at_path(directory, [&](const BackingFile& opened) -> Result<> {
    auto named = opened.rename(upload.name(), opened, copy.path.back(), true);
    // The job has had a directory of that name, whose files have been erased here.
    if (failed_with(named, EISDIR) && remove_tree(opened, copy.path.back(), is_directory))
      named = opened.rename(upload.name(), opened, copy.path.back(), true);
    const auto arrived = opened.stat_afresh(copy.path.back());
    if (arrived && same_version(arrived->base(), copy.found.base())) return opened.sync_names();
    std::ignore = opened.remove(upload.name(), false);
    return named;
  }));
  unnamed_.erase(upload.name());
  copies_[id_of(version)] = std::move(copy);
  co_return Result<>{};
}

Task<> Rescue::erase(Copy copy) {
  const Path directory(copy.path.begin(), copy.path.end() - 1);
  std::ignore = co_await tree_.at_path(directory, [&](const BackingFile& opened) -> Result<> {
    LET(const bool there, check_occupant(opened, copy.path.back(), copy.found));
    return there ? opened.remove(copy.path.back(), false) : Result<>{};
  });
}

Task<> Rescue::withdraw() {
  if (folder_.path().empty()) co_return;
  for (const auto& [id, copy] : copies_) co_await erase(copy);
  co_await folder_.prune();
  forget();
}

}  // namespace cistern::fs
