#include "meta/shard/shard_table.hpp"

#include "meta/kv/tables.hpp"
#include "transport/bytes/bytes.hpp"

namespace cistern::meta {
namespace {

std::string key_of(const DentryKey& place) { return row_key(table::kEntry, raw(place.first), place.second); }
std::string key_of(FileId linked_file) { return row_key(table::kLinkedFile, raw(linked_file)); }

}  // namespace

std::optional<Entry> ShardTable::at(const DentryKey& place) const {
  const auto row = database_.get(key_of(place));
  if (!row) return std::nullopt;
  return parse_row<Entry>(*row);
}

Page ShardTable::page(FileId directory, const std::string& from, size_t limit) const {
  Page page;
  page.set_first(from);
  page.set_reaches_end(true);
  size_t bytes = 0;
  database_.scan(key_of({directory, {}}), from, [&](std::string_view, std::string_view value) {
    auto entry = parse_row<Entry>(value);
    if (entry.removed()) return true;
    if (std::cmp_equal(page.entries_size(), limit) || bytes > kBulkSize) {
      page.set_reaches_end(false);
      return false;
    }
    bytes += value.size();
    *page.add_entries() = std::move(entry);
    return true;
  });
  return page;
}

std::optional<Entry> ShardTable::linked_file(FileId id) const {
  const auto row = has_linked_files_ ? database_.get(key_of(id)) : std::nullopt;
  if (!row) return std::nullopt;
  return parse_row<Entry>(*row);
}

void ShardTable::bring_up_to_date(Entry& named) const {
  auto file = named.linked() && !named.removed() ? linked_file(id_of(named)) : std::nullopt;
  if (!file || file->seq() <= named.seq() || file->removed()) return;
  move_to(*file, dentry_of(named));
  file->set_checked(std::max(file->checked(), named.checked()));
  named = std::move(*file);
}

void ShardTable::identify(Entry& found) const {
  if (is_directory(found)) return;
  const FileId id = backing_id(found.base().identity());
  const auto known = linked_file(id);
  // Once all its names have gone, the store may give its identity to another file.
  if (known ? known->removed() : found.links() < 2) return;
  found.set_id(raw(id));
  found.set_linked(true);
}

void ShardTable::put(Batch& batch, const Entry& entry) { put_row(batch, key_of(dentry_of(entry)), entry); }

void ShardTable::put_if_newer(Batch& batch, const Entry& entry) const {
  if (at(dentry_of(entry)).value_or(Entry()).seq() < entry.seq()) put(batch, entry);
}

void ShardTable::put(Batch& batch, const Effect& effect) {
  const Entry& entry = effect.entry();
  if (!effect.everywhere()) return is_before_horizon(entry) ? void() : put_if_newer(batch, entry);
  has_linked_files_ = true;
  if (linked_file(id_of(entry)).value_or(Entry()).seq() < entry.seq())
    put_row(batch, key_of(id_of(entry)), entry);
}

Result<> ShardTable::forget(const ForgetNames& request) {
  horizon_ = std::max(horizon_, request.horizon());
  Batch batch;
  for (const Entry& name : request.names()) {
    const auto row = at(dentry_of(name));
    if (row && row->seq() != 0 && row->seq() <= name.seq()) erase_row(batch, key_of(dentry_of(name)));
  }
  return write(std::move(batch));
}

void ShardTable::erase_pruned(Batch& batch, const DentryKey& first, const History& history) const {
  const auto& names = history.entries();
  database_.scan(key_of({first.first, {}}), first.second, [&](std::string_view key, std::string_view value) {
    const auto row = parse_row<Entry>(value);
    if (!names.empty() && row.name() > names.rbegin()->name()) return false;
    if (row.seq() != 0 && row.seq() <= history.seq() &&
        !std::ranges::binary_search(names, row.name(), {}, &Entry::name))
      erase_row(batch, std::string(key));
    return true;
  });
}

}  // namespace cistern::meta
