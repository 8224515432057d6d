#include "meta/kv/database.hpp"

#include <map>
#include <random>

#include "meta/kv/recent_rows.hpp"
#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::meta {
namespace {

using Rows = std::map<std::string, std::string>;

Rows rows_of(const Database& database, const std::string& prefix = {}, const std::string& from = {}) {
  Rows rows;
  database.scan(prefix, from, [&](std::string_view key, std::string_view value) {
    REQUIRE((rows.empty() || rows.rbegin()->first < key));
    return rows.emplace(key, value).second;
  });
  return rows;
}

TEST_CASE("a slow read does not outlast the row that was stored meanwhile") {
  RecentRows rows(1);
  const RecentRows::Stamp before = rows.stamp("key");
  rows.note_stored("key", "new");
  rows.note_stored("another", std::nullopt);
  rows.note_read("key", "old", before);
  CHECK(rows.find("key") == nullptr);
  rows.note_read("key", "new", rows.stamp("key"));
  REQUIRE(rows.find("key") != nullptr);
  CHECK(*rows.find("key") == "new");
  rows.note_stored("key", std::string(4096, 'x'));
  CHECK(rows.find("key") == nullptr);
}

TEST_CASE("a scan ends with its prefix, whatever bytes that ends with") {
  const ScratchFolder folder;
  Database database = Database::open(folder.path() / "rows", Database::Kind::kDerived, 1 << 20).value();
  const std::array<uint64_t, 7> numbers{0x7f, 0x80, 0xfe, 0xff, 0x100, 0xffff, UINT64_MAX};
  Batch batch;
  for (const uint64_t number : numbers) put_row(batch, row_key('A', number, "\xff"), Entry());
  put_row(batch, row_key('B', 0), Entry());
  REQUIRE(database.write(batch));
  for (const uint64_t number : numbers)
    CHECK(rows_of(database, row_key('A', number)) == Rows{{row_key('A', number, "\xff"), ""}});
}

TEST_CASE("staged rows read like stored ones, and only stored ones outlast the database") {
  std::mt19937 random(GENERATE(range(0U, 4U)));
  const ScratchFolder folder;
  const auto open = [&] {
    return Database::open(folder.path() / "rows", Database::Kind::kLogged, 1 << 20).value();
  };
  const auto letter = [&] { return std::string(1, static_cast<char>('a' + random() % 4)); };
  Rows model;
  Rows stored;
  {
    Database database = open();
    database.write_behind([] {});
    for (int turn = 0; turn < 200; ++turn) {
      Batch batch;
      batch.set_replaces_all(random() % 50 == 0);
      if (batch.replaces_all()) model.clear();
      Batch::Row& row = *batch.add_rows();
      row.set_key(letter() + letter());
      model.erase(row.key());
      if (random() % 3 != 0) row.set_value(model[row.key()] = std::to_string(turn));
      REQUIRE(database.write(batch));
      if (random() % 10 == 0) {
        REQUIRE(database.store_staged());
        stored = model;
      }
      const std::string prefix = letter();
      const std::string from = letter();
      const auto known = model.find(prefix + from);
      REQUIRE(database.get(prefix + from) ==
              (known == model.end() ? std::nullopt : std::optional(known->second)));
      REQUIRE(rows_of(database, prefix, from) ==
              Rows(model.lower_bound(prefix + from), model.lower_bound(prefix + "z")));
    }
  }
  CHECK(rows_of(open()) == stored);
}

}  // namespace
}  // namespace cistern::meta
