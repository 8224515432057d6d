#include "meta/journal/journal.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "meta/journal/copied_trees.hpp"
#include "meta/kv/tables.hpp"
#include "transport/rpc/transport.hpp"

namespace cistern::meta {
namespace {

constexpr size_t kLargestBatch = size_t{4} << 20U;

constexpr size_t kDeepest = 65536;

std::string link_key(FileId file, uint64_t link) {
  return row_key(table::kLink, raw(file), link == raw(file) ? "" : std::to_string(link));
}

void put_seq(Batch& batch, char table, Seq seq) {
  Confirm row;
  row.set_seq(seq);
  put_row(batch, row_key(table, 0), row);
}

}  // namespace

Result<Journal> Journal::open(const std::filesystem::path& path, size_t memory) {
  LET(Database database, Database::open(path, Database::Kind::kLogged, memory));
  Journal journal(std::move(database));
  journal.load();
  TRY(journal.database_.health());
  return journal;
}

std::optional<Seq> Journal::seq_in(char table) const {
  return database_.get(row_key(table, 0)).transform([](const std::string& row) {
    return parse_row<Confirm>(row).seq();
  });
}

Seq Journal::stored_last_seq() const { return seq_in(table::kLastSeq).value_or(0); }

void Journal::load() {
  last_seq_ = stored_last_seq();
  pending_ = {};
  draining_.clear();
  unreplicated_.clear();
  has_copies_ = has_rows(table::kCopied);
  database_.scan({table::kRecord}, {}, [&](std::string_view, std::string_view value) {
    count_draining(pending_.put(parse_row<Record>(value)), 1);
    return true;
  });
}

Seq Journal::visible_seq() const { return seq_in(table::kVisibleSeq).value_or(0); }

Result<> Journal::note_visible(Seq upto) {
  Batch batch;
  put_seq(batch, table::kVisibleSeq, upto);
  return write(std::move(batch));
}

std::optional<Seq> Journal::synced_seq() const { return seq_in(table::kSyncedSeq); }

Result<> Journal::note_synced(Seq upto, const std::set<Seq>& missed) {
  const Seq before = synced_seq().value_or(0);
  if (upto <= before) return {};
  const std::ranges::subrange newly_missed(missed.upper_bound(before), missed.upper_bound(upto));
  for (const Seq seq : newly_missed) {
    auto record = pending_.find(seq);
    if (!record) continue;
    record->set_synced_prefix(newly_missed.front() - 1);
    TRY(replace(*record));
  }
  Batch batch;
  put_seq(batch, table::kSyncedSeq, upto);
  return write(std::move(batch));
}

void Journal::count_draining(const Records::Outline& record, int change) {
  for (const FileId id : {record.file, record.loser}) {
    draining_[id] += change;
    INVARIANT(draining_[id] >= 0);
    if (draining_[id] == 0) draining_.erase(id);
  }
}

std::optional<Entry> Journal::entry_at(const std::string& key) const {
  const auto value = database_.get(key);
  if (!value) return std::nullopt;
  return parse_row<Entry>(*value);
}

std::optional<Entry> Journal::object(FileId id) const { return entry_at(row_key(table::kObject, raw(id))); }
std::optional<Entry> Journal::published(FileId id) const {
  return entry_at(row_key(table::kPublished, raw(id)));
}

Entry Journal::completed(Entry name) const {
  if (name.removed()) return name;
  Entry entry = object(id_of(name)).value_or(name);
  move_to(entry, dentry_of(name));
  entry.set_link(name.link());
  return entry;
}

std::optional<Entry> Journal::named(const DentryKey& place) const {
  auto name = entry_at(row_key(table::kName, raw(place.first), place.second));
  if (!name) return std::nullopt;
  return completed(std::move(*name));
}

bool Journal::is_untouched(const DentryKey& place) const {
  return !database_.get(row_key(table::kName, raw(place.first), place.second)) && database_.health();
}

bool Journal::has_children(FileId directory) const {
  bool found = false;
  database_.scan(row_key(table::kName, raw(directory)), {}, [&](std::string_view, std::string_view value) {
    found = !parse_row<Entry>(value).removed();
    return !found;
  });
  return found;
}

void Journal::for_each_name(const std::function<void(const Entry&)>& visit) const {
  database_.scan({table::kName}, {}, [&](std::string_view, std::string_view value) {
    visit(completed(parse_row<Entry>(value)));
    return true;
  });
}

std::optional<Entry> Journal::find_link(FileId file, const std::function<bool(const Entry&)>& wanted) const {
  std::optional<Entry> found;
  database_.scan(row_key(table::kLink, raw(file)), {}, [&](std::string_view, std::string_view value) {
    if (auto link = parse_row<Entry>(value); wanted(link)) found = std::move(link);
    return !found;
  });
  return found;
}

void Journal::for_each_link(FileId file, const std::function<void(const Entry&)>& visit) const {
  database_.scan(row_key(table::kLink, raw(file)), {}, [&](std::string_view, std::string_view value) {
    visit(parse_row<Entry>(value));
    return true;
  });
}

uint32_t Journal::count_names(FileId linked_file) const {
  uint32_t count = 0;
  for_each_link(linked_file, [&](const Entry& link) { count += link.removed() ? 0 : 1; });
  return count;
}

std::vector<Entry> Journal::names_in(FileId directory, const std::string& from, size_t limit) const {
  std::vector<Entry> names;
  size_t bytes = 0;
  database_.scan(row_key(table::kName, raw(directory)), from, [&](std::string_view, std::string_view value) {
    bytes += names.emplace_back(completed(parse_row<Entry>(value))).ByteSizeLong();
    return names.size() < limit && bytes < kLargestBatch;
  });
  return names;
}

std::vector<Entry> Journal::linked_files() const {
  std::vector<Entry> files;
  database_.scan({table::kLink}, {}, [&](std::string_view, std::string_view value) {
    const FileId id = file_of(parse_row<Entry>(value));
    if (!files.empty() && id_of(files.back()) == id) return true;
    if (auto file = object(id)) files.push_back(std::move(*file));
    return true;
  });
  return files;
}

std::optional<Entry> Journal::backing_location(FileId file) const {
  const auto is_present = [&](const Entry& link) {
    const auto there = published(id_of(link));
    return there && !there->removed();
  };
  if (auto kept = unlinked_name(file)) return kept;
  if (auto own = published(file); own && !own->removed()) return own;
  const auto link = find_link(file, is_present);
  return link ? published(id_of(*link)) : std::nullopt;
}

std::optional<Entry> Journal::unlinked_name(FileId file) const {
  return entry_at(row_key(table::kUnlinkedName, raw(file)));
}

bool Journal::has_rows(char table) const {
  bool found = false;
  database_.scan({table}, {}, [&](std::string_view, std::string_view) {
    found = true;
    return false;
  });
  return found;
}

bool Journal::has_unlinked_names() const { return has_rows(table::kUnlinkedName); }

std::vector<Entry> Journal::unlinked_names() const {
  std::vector<Entry> found;
  database_.scan({table::kUnlinkedName}, {}, [&](std::string_view, std::string_view value) {
    found.push_back(parse_row<Entry>(value));
    return true;
  });
  return found;
}

Result<std::vector<std::string>> Journal::published_path(FileId id, const AncestorChain& chain) const {
  std::vector<std::string> path;
  while (id != kRoot) {
    auto entry = published(id);
    if (!entry && !made_by_job(id)) {
      const auto link = std::ranges::find(chain.links(), id, id_of);
      if (link != chain.links().end()) entry = *link;
    }
    if (!entry || entry->removed() || path.size() > kDeepest) return fail(ENOENT);
    path.push_back(entry->name());
    id = parent_of(*entry);
  }
  std::ranges::reverse(path);
  return path;
}

bool Journal::may_move(const Entry& published, const AncestorChain& chain) const {
  if (std::ranges::any_of(chain.links(), [&](const Entry& link) { return is_draining(id_of(link)); }))
    return true;
  size_t depth = 0;
  for (std::optional above = published; above && ++depth < kDeepest;
       above = this->published(parent_of(*above))) {
    if (is_draining(file_of(*above))) return true;
  }
  return false;
}

std::vector<std::string> Journal::path(FileId id) const {
  std::vector<std::string> names;
  for (auto entry = object(id); entry && id_of(*entry) != kRoot && names.size() < kDeepest;
       entry = object(parent_of(*entry)))
    names.push_back(entry->name());
  std::ranges::reverse(names);
  return names;
}

std::string Journal::describe(FileId id) const {
  return id == kRoot ? "." : printable(fmt::format("{}", fmt::join(path(id), "/")));
}

Fingerprint Journal::fingerprint_after_copies(const Entry& entry) const {
  return has_copies_ ? follow_copies(database_, entry) : entry.base();
}

Result<> Journal::note_copies(FileId top, std::span<const std::pair<Entry, Fingerprint>> copies) {
  has_copies_ = true;
  return write(rows_for_copies(database_, top, copies));
}

Epoch Journal::epoch() const {
  return parse_row<Epoch>(database_.get(row_key(table::kEpoch, 0)).value_or(""));
}

Result<> Journal::set_epoch(const Epoch& epoch) {
  Batch batch;
  put_row(batch, row_key(table::kEpoch, 0), epoch);
  return write(std::move(batch));
}

bool Journal::is_epoch_row(std::string_view key) { return key.starts_with(table::kEpoch); }

void Journal::put_name(Batch& batch, const Entry& entry) const {
  Entry name;
  move_to(name, dentry_of(entry));
  name.set_id(entry.id());
  name.set_link(entry.link());
  // Else the object has it, and most changes leave this row as it is.
  if (entry.removed()) name.set_seq(entry.seq());
  name.set_removed(entry.removed());
  std::string key = row_key(table::kName, name.parent(), name.name());
  const auto has_key = [&](const Batch::Row& row) { return row.key() == key; };
  if (database_.get(key) != name.SerializeAsString() || std::ranges::any_of(batch.rows(), has_key))
    put_row(batch, std::move(key), name);
}

Result<> Journal::append(const Mutation& mutation, Batch batch) {
  INVARIANT(mutation.seq == last_seq_ + 1);
  INVARIANT(!mutation.record || mutation.record->seq() == mutation.seq);
  TRY(confirm(mutation.confirms));
  for (const Seq seq : mutation.cancels) erase_row(batch, row_key(table::kRecord, seq));
  for (Entry entry : mutation.adopted) {
    put_row(batch, row_key(table::kObject, entry.id()), entry);
    *entry.mutable_base() = fingerprint_after_copies(entry);
    put_row(batch, row_key(table::kPublished, entry.id()), entry);
  }
  for (const Entry& entry : mutation.published) put_row(batch, row_key(table::kPublished, entry.id()), entry);
  for (Entry link : mutation.links) {
    put_row(batch, link_key(file_of(link), link.id()), link);
    if (id_of(link) != file_of(link)) put_row(batch, row_key(table::kObject, link.id()), link);
    link.set_link(link.id());
    link.set_id(link.file());
    if (!link.removed()) put_name(batch, link);
  }
  for (const Entry& entry : mutation.objects) put_row(batch, row_key(table::kObject, entry.id()), entry);
  for (const Effect& effect : mutation.effects) {
    if (!effect.everywhere()) put_name(batch, effect.entry());
    if (effect.displaced() != 0) ++displacements_;
  }
  put_seq(batch, table::kLastSeq, mutation.seq);
  if (last_seq_ == 0) put_seq(batch, table::kSyncedSeq, 0);
  if (mutation.record) put_row(batch, row_key(table::kRecord, mutation.seq), *mutation.record);
  TRY(write(std::move(batch)));
  last_seq_ = mutation.seq;
  forget(mutation.cancels);
  if (mutation.record) count_draining(pending_.put(*mutation.record), 1);
  return {};
}

Result<> Journal::replace(const Record& record) {
  pending_.put(record);
  Batch batch;
  put_row(batch, row_key(table::kRecord, record.seq()), record);
  return write(std::move(batch));
}

Result<> Journal::confirm(Seq seq) {
  auto record = pending_.find(seq);
  if (!record || record->confirmed()) return {};
  record->set_confirmed(true);
  return replace(*record);
}

Result<> Journal::note_fate(const Confirm& report) {
  if (report.fate() == Confirm::COMPLETE) return confirm(report.seq());
  auto record = pending_.find(report.seq());
  if (!record || record->serial() >= report.serial()) return {};
  record->set_serial(report.serial());
  record->set_flushed(report.fate() == Confirm::FLUSHED);
  return replace(*record);
}

void Journal::put_published(Batch& batch, const Entry& entry) {
  put_row(batch, row_key(table::kPublished, entry.id()), entry);
}

void Journal::erase_published(Batch& batch, FileId id) {
  erase_row(batch, row_key(table::kPublished, raw(id)));
}

Result<> Journal::set_published(const Entry& entry) {
  Batch batch;
  put_published(batch, entry);
  return write(std::move(batch));
}

Result<> Journal::set_unlinked_name(const Entry& entry) {
  Batch batch;
  put_row(batch, row_key(table::kUnlinkedName, entry.id()), entry);
  if (entry.removed()) batch.mutable_rows(0)->clear_value();
  return write(std::move(batch));
}

Result<> Journal::retire(std::span<const Seq> records, const Batch& batch) {
  Batch rows;
  for (const Seq seq : records) erase_row(rows, row_key(table::kRecord, seq));
  rows.MergeFrom(batch);
  TRY(write(std::move(rows)));
  forget(records);
  return {};
}

void Journal::forget(std::span<const Seq> records) {
  for (const Seq seq : records) {
    if (const auto erased = pending_.erase(seq)) count_draining(*erased, -1);
  }
}

Result<> Journal::write(Batch batch) {
  TRY(database_.health());
  if (is_replicated_) keep_for_follower(batch);
  return database_.write(std::move(batch));
}

void Journal::keep_for_follower(const Batch& batch) {
  const auto append = [&](const Batch& part) {
    if (unreplicated_.empty() || unreplicated_.back().size() > kLargestBatch) unreplicated_.emplace_back();
    const bool is_encoded = part.AppendToString(&unreplicated_.back());
    INVARIANT(is_encoded);
  };
  if (batch.rows().empty()) return;
  if (batch.ByteSizeLong() <= kLargestMessage / 2) return append(batch);
  // One that is too large for a message reaches the follower in parts.
  for (const Batch::Row& row : batch.rows()) {
    Batch part;
    *part.add_rows() = row;
    append(part);
  }
}

std::vector<std::string> Journal::take_unreplicated() { return std::exchange(unreplicated_, {}); }

}  // namespace cistern::meta
