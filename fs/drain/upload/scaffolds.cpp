#include "fs/drain/upload/scaffolds.hpp"

#include <ranges>

#include <spdlog/spdlog.h>

#include "fs/backing/copy.hpp"
#include "fs/backing/hidden_names.hpp"
#include "fs/drain/upload/uploader.hpp"
#include "meta/kv/tables.hpp"
#include "meta/model/xattrs.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {

// In a row, `file` is the directory that it is to become, and `link` the stand-in of the scaffold's top.
std::map<FileId, ScaffoldPtr> Scaffolds::take_over() {
  std::map<FileId, ScaffoldPtr> by_stand_in;
  journal_.database().scan({table::kScaffold}, {}, [&](std::string_view, std::string_view value) {
    const auto row = parse_row<Entry>(value);
    ScaffoldPtr& scaffold = by_stand_in[FileId{row.link()}];
    if (!scaffold) scaffold = std::make_shared<Scaffold>(Scaffold{.takes_uploads = false});
    scaffold->directories[file_of(row)] = {.stand_in = id_of(row), .is_made = row.has_base()};
    by_stand_in[id_of(row)] = scaffold;
    if (row.id() != row.link()) return true;
    scaffold->top = file_of(row);
    scaffold->base = parent_of(row);
    // One of two for the same directory was being removed, but it does not matter which is built.
    if (!by_top_.emplace(scaffold->top, scaffold).second) unused_.push_back(scaffold);
    return true;
  });
  return by_stand_in;
}

// What it inherits there must be what it would at its turn.
bool Scaffolds::may_hold_scaffold(FileId directory) const {
  const auto published = tree_.present(directory);
  const auto object = journal_.object(directory);
  return published && object && !object->removed() && (object->mode() & 0222U) != 0 &&
         published->mode() == object->mode() && published->xattrs_size() == object->xattrs_size() &&
         xattr_value(*published, kDefaultAcl) == xattr_value(*object, kDefaultAcl);
}

ScaffoldPtr Scaffolds::plan(std::span<const Step> build) {
  const Entry& top = build.front().entry;
  ScaffoldPtr scaffold = find(id_of(top));
  if (!scaffold && !may_hold_scaffold(parent_of(top))) return nullptr;
  if (!scaffold) scaffold = by_top_[id_of(top)] = std::make_shared<Scaffold>(id_of(top), parent_of(top));
  for (const Step& step : build) {
    if (!is_directory(step.entry)) continue;
    const auto [directory, is_new] = scaffold->directories.try_emplace(id_of(step.entry));
    if (is_new) directory->second.stand_in = job_id(random_number());
    directory->second.wanted = step.entry;
  }
  return scaffold;
}

bool Scaffolds::reserve_name(Scaffold& scaffold, const Entry& entry) {
  if (!scaffold.takes_uploads) return false;
  Scaffold::Directory& directory = scaffold.directories.at(parent_of(entry));
  if (!directory.has_name)
    directory.has_name = parent_of(entry) == scaffold.top || reserve_name(scaffold, directory.wanted);
  return directory.has_name && scaffold.used_names.insert(stable_hash({entry.parent()}, entry.name())).second;
}

Async<> Scaffolds::make(ScaffoldPtr scaffold, FileId directory) {
  const Scaffold::Directory& planned = scaffold->directories.at(directory);
  if (planned.is_made) co_return Result<>{};
  const std::function<Async<>()> work = [&] { return make_now(scaffold, directory); };
  co_return co_await making_.run(planned.stand_in, work);
}

Async<> Scaffolds::make_now(ScaffoldPtr scaffold, FileId directory) {
  Scaffold::Directory& planned = scaffold->directories.at(directory);
  Entry row = planned.wanted;
  row.set_id(raw(planned.stand_in));
  row.set_file(raw(directory));
  row.set_link(raw(scaffold->directories.at(scaffold->top).stand_in));
  if (directory == scaffold->top) {
    row.set_name(hidden_name(term_.cluster().epoch().job(), row.id()));
    // So that a successor finds it, and with it all that is inside.
    CO_TRY(note(row));
    CO_TRY(co_await replication_.flush(true));
    tree_.note_disturbance(scaffold->base);
  } else {
    CO_TRY(co_await make(scaffold, parent_of(row)));
    move_to(row, scaffold->place_for(row));
  }
  CO_TRY(co_await tree_.in_directory(parent_of(row), [&](const BackingFile& above) -> Result<> {
    if (auto made = above.make(row.name(), row); !failed_with(made, EEXIST)) TRY(made);
    LET(const Entry found, above.stat_expecting(row.name(), is_directory));
    if (!is_directory(found)) return fail(ENOTDIR);
    *row.mutable_base() = found.base();
    return set_first_attributes(above, row.name(), found, row);
  }));
  CO_TRY(note(row));
  planned.is_made = true;
  co_return Result<>{};
}

Result<> Scaffolds::note(const Entry& row) {
  if (!term_.is_active()) return fail(ErrorKind::kWrongNode);
  Batch batch;
  put_row(batch, row_key(table::kScaffold, row.id()), row);
  Journal::put_published(batch, row);
  return journal_.write(std::move(batch));
}

void Scaffolds::erase_rows(const Scaffold::Directory& directory, Batch& batch) {
  erase_row(batch, row_key(table::kScaffold, raw(directory.stand_in)));
  Journal::erase_published(batch, directory.stand_in);
}

Async<> Scaffolds::remove_from_store(FileId stand_in) {
  const auto row = tree_.present(stand_in);
  if (!row) co_return Result<>{};
  const auto removed = co_await tree_.in_closed_directory(parent_of(*row), [&](const BackingFile& above) {
    above.refresh();
    return remove_tree(above, row->name());
  });
  // The store may only have failed to show it.
  if (failed_with(removed, ENOENT) && row->id() == row->link()) stale_.suspect(parent_of(*row));
  co_return failed_with(removed, ENOENT) ? Result<>{} : removed;
}

Async<> Scaffolds::remove_others(Scaffold& scaffold, const std::set<FileId>& directories) {
  for (auto other = scaffold.directories.begin(); other != scaffold.directories.end();) {
    if (directories.contains(other->first)) {
      ++other;
      continue;
    }
    CO_TRY(co_await remove_from_store(other->second.stand_in));
    Batch batch;
    erase_rows(other->second, batch);
    CO_TRY(journal_.write(std::move(batch)));
    other = scaffold.directories.erase(other);
  }
  co_return Result<>{};
}

void Scaffolds::forget(const Scaffold& scaffold, Batch& batch) {
  for (const auto& [id, directory] : scaffold.directories) erase_rows(directory, batch);
  by_top_.erase(scaffold.top);
}

void Scaffolds::close_in(FileId directory) {
  for (const auto& [top, scaffold] : by_top_) {
    if (scaffold->base == directory) scaffold->takes_uploads = false;
  }
}

bool Scaffolds::has_any_in(FileId directory) const {
  const auto is_there = [&](const ScaffoldPtr& scaffold) { return scaffold->base == directory; };
  return std::ranges::any_of(std::views::values(by_top_), is_there) || std::ranges::any_of(unused_, is_there);
}

bool Scaffolds::has_unused() const {
  const auto is_unused = [](const ScaffoldPtr& scaffold) { return scaffold.use_count() == 1; };
  return std::ranges::any_of(std::views::values(by_top_), is_unused) ||
         std::ranges::any_of(unused_, is_unused);
}

Task<> Scaffolds::remove_unused() {
  std::erase_if(by_top_, [&](const auto& item) {
    if (item.second.use_count() > 1) return false;
    unused_.push_back(item.second);
    return true;
  });
  for (const ScaffoldPtr& scaffold : std::exchange(unused_, {})) {
    Result<> removed = fail(EAGAIN);
    if (scaffold.use_count() == 1)
      removed = co_await remove_from_store(scaffold->directories.at(scaffold->top).stand_in);
    if (!term_.is_active() || (!removed && is_transient(removed.error()))) {
      unused_.push_back(scaffold);
      continue;
    }
    if (!removed)
      spdlog::warn("can't remove a hidden directory from the backing store: {}", removed.error().text());
    tree_.note_disturbance(scaffold->base);
    Batch batch;
    for (const auto& [id, directory] : scaffold->directories) erase_rows(directory, batch);
    std::ignore = journal_.write(std::move(batch));  // The error is sticky.
  }
}

}  // namespace cistern::fs
