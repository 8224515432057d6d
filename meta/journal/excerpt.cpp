#include "meta/journal/excerpt.hpp"

#include <set>

#include "meta/kv/tables.hpp"

namespace cistern::meta {

Batch excerpt_for_drain(const Journal& journal) {
  Batch rows;
  const auto add = [&](std::string_view key, std::string_view value) {
    Batch::Row& row = *rows.add_rows();
    row.set_key(std::string(key));
    row.set_value(std::string(value));
    return true;
  };
  std::vector<uint64_t> objects{raw(kRoot)};
  std::set<std::string> names;
  std::set<FileId> logs;
  for (const Record& record : journal.pending().all()) {
    if (record.background()) logs.insert(id_of(record.entry()));
  }
  for (Record record : journal.pending().all()) {
    if (record.background()) continue;
    // Without its lines, it would pass for a part of a checkpoint that was never closed.
    if (record.kind() == Record::MAKE && logs.contains(id_of(record.entry()))) record.set_background(true);
    put_row(rows, row_key(table::kRecord, record.seq()), record);
    const Entry& entry = record.entry();
    objects.insert(objects.end(), {entry.id(), entry.file(), entry.parent(), record.old_parent(),
                                   record.replaced(), record.loser(), record.source()});
    names.insert({row_key(table::kName, entry.parent(), entry.name()),
                  row_key(table::kName, record.old_parent(), record.old_name())});
  }
  for (const std::string& key : names) {
    if (const auto row = journal.database().get(key)) add(key, *row);
  }
  for (const char whole : {table::kLastSeq, table::kLink, table::kCopied, table::kUpload, table::kScaffold,
                           table::kSuspect, table::kSuspectPath}) {
    journal.database().scan({whole}, {}, [&](std::string_view key, std::string_view value) {
      if (whole == table::kScaffold) objects.push_back(row_number(key));
      if (whole == table::kUpload) objects.push_back(parse_row<Entry>(value).parent());
      return add(key, value);
    });
  }
  // With their ancestors, in the mount and on the store.
  for (std::set<uint64_t> seen; !objects.empty();) {
    const uint64_t id = objects.back();
    objects.pop_back();
    if (!seen.insert(id).second) continue;
    for (const char place : {table::kObject, table::kPublished}) {
      const auto row = journal.database().get(row_key(place, id));
      if (!row) continue;
      add(row_key(place, id), *row);
      objects.push_back(parse_row<Entry>(*row).parent());
    }
  }
  return rows;
}

}  // namespace cistern::meta
