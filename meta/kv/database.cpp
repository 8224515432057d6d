#include "meta/kv/database.hpp"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>
#include <rocksdb/write_batch.h>
#include <spdlog/spdlog.h>

#include <array>
#include <atomic>

#include "meta/kv/recent_rows.hpp"
#include "transport/base/synchronized.hpp"

namespace cistern::meta {
namespace {

// The kernel caches its files too.
constexpr size_t kBlockCacheSize = size_t{8} << 20U;
constexpr size_t kMaxRecentRows = 4096;

Result<> check(const rocksdb::Status& status) {
  if (status.ok()) return {};
  return fail(status.IsNoSpace() ? ENOSPC : EIO, "RocksDB: {}", status.ToString());
}

// RocksDB's own recovery from a full disk waits for a timer, and refuses to be hurried.
struct NoOwnRecovery final : rocksdb::EventListener {
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* automatic) override {
    *automatic = false;
  }
};

// Instead of a file for each database, which nothing would bound.
struct DaemonLog final : rocksdb::Logger {
  DaemonLog() : Logger(rocksdb::InfoLogLevel::WARN_LEVEL) {}

  using Logger::Logv;
  void LogHeader(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(const char* format, va_list arguments) override {
    std::array<char, 512> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    spdlog::info("RocksDB: {}", text.data());
  }
};

// Empty if there is none.
std::string key_after_all_with(std::string prefix) {
  while (prefix.ends_with('\xff')) prefix.pop_back();
  if (!prefix.empty()) prefix.back() = static_cast<char>(static_cast<unsigned char>(prefix.back()) + 1);
  return prefix;
}

rocksdb::Status open_rocksdb(const rocksdb::Options& options, const std::string& path,
                             std::unique_ptr<rocksdb::DB>& database) {
#if ROCKSDB_MAJOR >= 10
  return rocksdb::DB::Open(options, path, &database);
#else
  rocksdb::DB* opened = nullptr;
  auto status = rocksdb::DB::Open(options, path, &opened);
  database.reset(opened);
  return status;
#endif
}

}  // namespace

struct Database::State {
  // What is staged overrides the rest.
  struct InMemory {
    StagedRows staged;
    RecentRows recent;
  };

  explicit State(size_t recent_rows) : rows(std::in_place, StagedRows(), RecentRows(recent_rows)) {}

  std::unique_ptr<rocksdb::DB> rocks;
  rocksdb::WriteOptions writing;
  std::function<void()> make_room;
  // Locked from a write until the database has recovered from it.
  Synchronized<uint64_t> recoveries;
  Synchronized<Result<>> health;
  std::atomic<bool> sync_failed = false;
  std::function<void()> on_staged;
  Synchronized<InMemory> rows;
  std::atomic<uint64_t> last_staged = 0;
  std::atomic<uint64_t> last_stored = 0;

  void note(const rocksdb::Status& status) {
    if (status.ok() || status.IsNotFound()) return;
    const auto known = health.lock();
    if (!*known) return;
    *known = check(status);
    spdlog::error("{}", known->error().text());
  }
};

Database::Database(std::unique_ptr<State> state) : state_(std::move(state)) {}
Database::Database(Database&&) noexcept = default;
Database::~Database() = default;

Result<Database> Database::open(const std::filesystem::path& path, Kind kind, size_t memory) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.allow_fallocate = false;
  options.write_buffer_size = memory;
  // So that a frozen disk does not soon stall the writer of a derived one, which is the loop.
  if (kind == Kind::kDerived) options.max_write_buffer_number = 4;
  options.max_open_files = 64;
  // Each new name is first looked for.
  rocksdb::BlockBasedTableOptions tables;
  tables.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  tables.block_cache = rocksdb::NewLRUCache(kBlockCacheSize, 2);
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  // A table's next row mostly goes beside its last.
  options.allow_concurrent_memtable_write = false;
  options.memtable_insert_with_hint_prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(1));
  options.info_log = std::make_shared<DaemonLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.avoid_flush_during_shutdown = true;
  options.listeners.push_back(std::make_shared<NoOwnRecovery>());
  // By default, damage in the middle of the log would pass for its end.
  options.wal_recovery_mode = kind == Kind::kSalvaged
                                  ? rocksdb::WALRecoveryMode::kPointInTimeRecovery
                                  : rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  auto state = std::make_unique<State>(std::min(memory >> 10U, kMaxRecentRows));
  state->writing.disableWAL = kind == Kind::kDerived;
  // RocksDB would make it too, but logs an error first. It reports any failure.
  std::error_code ignored;
  std::filesystem::create_directory(path, ignored);
  const auto opened = open_rocksdb(options, path, state->rocks);
  if (opened.IsCorruption()) return fail(EBADMSG, "RocksDB: {}", opened.ToString());
  TRY(check(opened));
  return Database(std::move(state));
}

std::optional<std::string> Database::get(std::string_view key) const {
  auto rows = state_->rows.lock();
  if (const StagedRows::Value* const row = rows->staged.find(key)) return *row;
  if (const RecentRows::Value* const row = rows->recent.find(key)) return *row;
  const RecentRows::Stamp before = rows->recent.stamp(key);
  rows.unlock();
  std::optional<std::string> value(std::in_place);
  const auto status = state_->rocks->Get({}, key, &*value);
  state_->note(status);
  if (!status.ok()) value.reset();
  rows.relock();
  if (status.ok() || status.IsNotFound()) rows->recent.note_read(key, value, before);
  return value;
}

void Database::scan(const std::string& prefix, std::string_view from,
                    const std::function<bool(std::string_view, std::string_view)>& visit) const {
  const std::string first = prefix + std::string(from);
  // Before the iterator is made, so that no row passes from one to the other unseen.
  const StagedRows::Rows staged = state_->rows.lock()->staged.with_prefix(prefix, first);
  // Else it would step over every erased row that follows, up to the next that is there.
  const std::string end = key_after_all_with(prefix);
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions reading;
  if (!end.empty()) reading.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> row(state_->rocks->NewIterator(reading));
  row->Seek(first);
  for (auto newer = staged.begin();;) {
    const bool has_stored = row->Valid();
    if (newer != staged.end() && (!has_stored || newer->first <= row->key().ToStringView())) {
      if (has_stored && newer->first == row->key().ToStringView()) row->Next();
      if (newer->second && !visit(newer->first, *newer->second)) break;
      ++newer;
    } else if (has_stored && visit(row->key().ToStringView(), row->value().ToStringView())) {
      row->Next();
    } else {
      break;
    }
  }
  state_->note(row->status());
}

Result<> Database::write(Batch batch) {
  std::vector<std::string> replaced;
  if (batch.replaces_all())
    scan({}, {}, [&](std::string_view key, std::string_view) { return replaced.emplace_back(key), true; });
  TRY(health());
  auto rows = state_->rows.lock();
  const uint64_t number = ++state_->last_staged;
  for (std::string& key : replaced) rows->staged.put(std::move(key), std::nullopt, number);
  for (Batch::Row& row : *batch.mutable_rows()) {
    rows->staged.put(std::move(*row.mutable_key()),
                     row.has_value() ? std::optional(std::move(*row.mutable_value())) : std::nullopt, number);
  }
  rows.unlock();
  if (!state_->on_staged) return store_staged();
  state_->on_staged();
  return {};
}

Result<> Database::store_staged() {
  const auto recoveries = state_->recoveries.lock();
  rocksdb::WriteBatch batch;
  auto rows = state_->rows.lock();
  const uint64_t last = state_->last_staged;
  rows->staged.for_each([&](const std::string& key, const StagedRows::Value& value) {
    state_->note(value ? batch.Put(key, *value) : batch.Delete(key));
  });
  rows.unlock();
  TRY(health());
  auto status = state_->rocks->Write(state_->writing, &batch);
  if (status.IsNoSpace() && state_->make_room) {
    state_->make_room();
    ++*recoveries;
    if (state_->rocks->Resume().ok()) status = state_->rocks->Write(state_->writing, &batch);
  }
  state_->note(status);
  if (!status.ok() && state_->on_staged) return health();
  rows.relock();
  rows->staged.remove_up_to(last, [&](std::string key, StagedRows::Value value) {
    if (status.ok()) rows->recent.note_stored(std::move(key), std::move(value));
  });
  if (status.ok()) state_->last_stored = last;
  return health();
}

void Database::write_behind(std::function<void()> on_staged) { state_->on_staged = std::move(on_staged); }

uint64_t Database::last_staged() const { return state_->last_staged; }

uint64_t Database::last_stored() const { return state_->last_stored; }

void Database::when_full(std::function<void()> make_room) { state_->make_room = std::move(make_room); }

Result<> Database::health() const {
  if (state_->sync_failed) return fail(EIO, "the journal could not be synced");
  return *state_->health.lock();
}

Result<> Database::sync() {
  auto recoveries = state_->recoveries.lock();
  const uint64_t before = *recoveries;
  recoveries.unlock();
  auto synced = check(state_->rocks->SyncWAL());
  if (!synced) recoveries.relock();
  // The log that failed has been replaced, and its rows are in a synced table.
  if (!synced && *recoveries != before) synced = check(state_->rocks->SyncWAL());
  if (!synced) state_->sync_failed = true;
  return synced;
}

std::string row_key(char table, uint64_t number, std::string_view name) {
  std::string key(1, table);
  for (unsigned shift = 64; shift > 0; shift -= 8) key += static_cast<char>(number >> (shift - 8));
  return key += name;
}

uint64_t row_number(std::string_view key) {
  uint64_t number = 0;
  for (const unsigned char byte : key.substr(1, sizeof number)) number = number << 8U | byte;
  return number;
}

void erase_row(Batch& batch, std::string key) { batch.add_rows()->set_key(std::move(key)); }

void add_rows(Batch& batch, Batch further) {
  if (batch.rows().empty()) return batch.mutable_rows()->Swap(further.mutable_rows());
  for (Batch::Row& row : *further.mutable_rows()) *batch.add_rows() = std::move(row);
}

void put_row(Batch& batch, std::string key, const google::protobuf::MessageLite& value) {
  Batch::Row& row = *batch.add_rows();
  row.set_key(std::move(key));
  row.set_value(value.SerializeAsString());
}

}  // namespace cistern::meta
