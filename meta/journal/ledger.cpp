#include "meta/journal/ledger.hpp"

#include <algorithm>

namespace cistern {
namespace {

constexpr char kLastSeq = 'S';
constexpr char kRecord = 'R';
constexpr char kName = 'N';
constexpr char kObject = 'O';
constexpr char kLanded = 'L';

constexpr size_t kDeepest = 65536;

}  // namespace

Result<Ledger> Ledger::open(const std::filesystem::path& path, size_t memory) {
  LET(Database database, Database::open(path, Database::Kind::kLogged, memory));
  Ledger ledger(std::move(database));
  ledger.load();
  TRY(ledger.database_.health());
  return ledger;
}

void Ledger::load() {
  last_seq_ = parse_row<Confirm>(database_.get(row_key(kLastSeq, 0)).value_or("")).seq();
  pending_.clear();
  database_.scan({kRecord}, {}, [&](std::string_view, std::string_view value) {
    auto record = parse_row<Record>(value);
    pending_.emplace(record.seq(), std::move(record));
    return true;
  });
}

std::optional<Entry> Ledger::entry_at(const std::string& key) const {
  const auto value = database_.get(key);
  if (!value) return std::nullopt;
  return parse_row<Entry>(*value);
}

std::optional<Entry> Ledger::object(FileId id) const { return entry_at(row_key(kObject, raw(id))); }
std::optional<Entry> Ledger::landed(FileId id) const { return entry_at(row_key(kLanded, raw(id))); }

Entry Ledger::completed(Entry name) const {
  if (name.removed()) return name;
  return object(id_of(name)).value_or(name);
}

std::optional<Entry> Ledger::named(const Place& place) const {
  auto name = entry_at(row_key(kName, raw(place.first), place.second));
  if (!name) return std::nullopt;
  return completed(std::move(*name));
}

bool Ledger::has_children(FileId directory) const {
  bool found = false;
  database_.scan(row_key(kName, raw(directory)), {}, [&](std::string_view, std::string_view value) {
    found = !parse_row<Entry>(value).removed();
    return !found;
  });
  return found;
}

void Ledger::for_each_name(const std::function<void(const Entry&)>& visit) const {
  database_.scan({kName}, {}, [&](std::string_view, std::string_view value) {
    visit(completed(parse_row<Entry>(value)));
    return true;
  });
}

Result<std::vector<std::string>> Ledger::landed_path(FileId id, const Chain& chain) const {
  std::vector<std::string> path;
  while (id != kRoot) {
    auto entry = landed(id);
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

std::string Ledger::describe(FileId id) const {
  std::string path;
  for (auto entry = object(id); entry && id_of(*entry) != kRoot && path.size() < kDeepest;
       entry = object(parent_of(*entry))) {
    path.insert(0, path.empty() ? entry->name() : entry->name() + "/");
  }
  return path.empty() ? "." : printable(path);
}

Result<> Ledger::append(const Decision& decision) {
  Batch batch;
  for (const Entry& entry : decision.adopted) {
    put_row(batch, row_key(kObject, entry.id()), entry);
    put_row(batch, row_key(kLanded, entry.id()), entry);
  }
  for (const Entry& entry : decision.objects) put_row(batch, row_key(kObject, entry.id()), entry);
  for (const Effect& effect : decision.effects) {
    Entry name;
    move_to(name, place_of(effect.entry()));
    name.set_id(effect.entry().id());
    name.set_seq(effect.entry().seq());
    name.set_removed(effect.entry().removed());
    put_row(batch, row_key(kName, name.parent(), name.name()), name);
  }
  Confirm last;
  last.set_seq(decision.record.seq());
  put_row(batch, row_key(kLastSeq, 0), last);
  put_row(batch, row_key(kRecord, last.seq()), decision.record);
  TRY(write(batch));
  last_seq_ = last.seq();
  pending_.emplace(last_seq_, decision.record);
  return {};
}

Result<> Ledger::confirm(Seq seq) {
  const auto found = pending_.find(seq);
  if (found == pending_.end()) return {};
  found->second.set_confirmed(true);
  Batch batch;
  put_row(batch, row_key(kRecord, seq), found->second);
  return write(batch);
}

Result<> Ledger::set_landed(const Entry& entry) {
  Batch batch;
  put_row(batch, row_key(kLanded, entry.id()), entry);
  return write(batch);
}

Result<> Ledger::retire(std::span<const Seq> records) {
  Batch batch;
  for (const Seq seq : records) batch.add_rows()->set_key(row_key(kRecord, seq));
  TRY(write(batch));
  for (const Seq seq : records) pending_.erase(seq);
  return {};
}

Result<> Ledger::write(const Batch& batch) {
  TRY(database_.write(batch));
  unreplicated_.MergeFrom(batch);
  return {};
}

}  // namespace cistern
