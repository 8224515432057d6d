#include "meta/journal/copied_trees.hpp"

#include <map>

#include "meta/kv/tables.hpp"

namespace cistern::meta {
namespace {

constexpr int kMaxCopies = 16;

// More than its identity, which the store may give to something else.
std::string copy_key(const Entry& entry) {
  const Fingerprint& was = entry.base();
  return row_key(table::kCopied,
                 stable_hash({was.identity(), is_directory(entry) ? 0 : static_cast<uint64_t>(was.mtime())},
                             entry.name()));
}

// Links may differ only in their directories, and each gets a copy of its own, or none.
std::string copied_link_key(const Entry& entry, FileId directory) {
  return row_key(table::kCopied, stable_hash({entry.base().identity(), raw(directory), 0}, entry.name()));
}

bool has_several_names(const Entry& original) { return !is_directory(original) && original.links() > 1; }

}  // namespace

Fingerprint follow_copies(const Database& database, Entry entry) {
  for (int copies = 0; copies < kMaxCopies; ++copies) {
    auto copy = database.get(copy_key(entry));
    if (!copy && entry.linked()) copy = database.get(copied_link_key(entry, parent_of(entry)));
    if (!copy) break;
    *entry.mutable_base() = parse_row<Fingerprint>(*copy);
  }
  return entry.base();
}

Batch rows_for_copies(const Database& database, FileId top,
                      std::span<const std::pair<Entry, Fingerprint>> copies) {
  std::map<uint64_t, FileId> directories{{copies.back().first.base().identity(), top}};
  database.scan({table::kPublished}, {}, [&](std::string_view, std::string_view value) {
    if (const auto entry = parse_row<Entry>(value); is_directory(entry) && !entry.removed())
      directories.emplace(entry.base().identity(), id_of(entry));
    return true;
  });

  Batch batch;
  // Not by time, which is outdated in what was noted of a link.
  std::map<std::pair<uint64_t, DentryKey>, Fingerprint> fingerprints;
  for (auto copy = std::next(copies.rbegin()); copy != copies.rend(); ++copy) {
    const auto& [original, fingerprint] = *copy;
    const DentryKey place{directories[original.parent()], original.name()};
    if (is_directory(original))
      directories.emplace(original.base().identity(), listed_id(place.first, original.mode(), place.second));
    put_row(batch, has_several_names(original) ? copied_link_key(original, place.first) : copy_key(original),
            fingerprint);
    fingerprints[{original.base().identity(),
                  has_several_names(original) ? place : DentryKey({}, place.second)}] = fingerprint;
  }
  for (const char rows : {table::kPublished, table::kUnlinkedName}) {
    database.scan({rows}, {}, [&](std::string_view key, std::string_view value) {
      auto entry = parse_row<Entry>(value);
      auto fingerprint = fingerprints.find({entry.base().identity(), dentry_of(entry)});
      if (fingerprint == fingerprints.end())
        fingerprint = fingerprints.find({entry.base().identity(), {{}, entry.name()}});
      if (fingerprint == fingerprints.end()) return true;
      *entry.mutable_base() = fingerprint->second;
      put_row(batch, std::string(key), entry);
      return true;
    });
  }
  return batch;
}

}  // namespace cistern::meta
