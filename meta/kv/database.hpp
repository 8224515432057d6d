#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "meta/model/entry.hpp"
#include "transport/base/error.hpp"

namespace cistern::meta {

// A RocksDB instance: the only code that includes RocksDB.
//
// Errors are sticky. A failed read looks like an absent row, and every later write fails, so that nothing
// decided on it is ever stored.
class Database {
 public:
  // `kSalvaged` is logged too, but takes the first damage in its log for the end, and drops the rest for
  // good.
  enum class Kind { kLogged, kDerived, kSalvaged };

  // `memory` bounds the write buffer, and with it the log.
  static Result<Database> open(const std::filesystem::path& path, Kind kind, size_t memory);
  Database(Database&&) noexcept;
  ~Database();

  [[nodiscard]] std::optional<std::string> get(std::string_view key) const;
  // Visits rows whose key starts with `prefix`, from `prefix + from`, while `visit` returns true.
  void scan(const std::string& prefix, std::string_view from,
            const std::function<bool(std::string_view key, std::string_view value)>& visit) const;
  // When the disk is full, `make_room` is called, and the write is tried once more.
  void when_full(std::function<void()> make_room);

  // All rows or none.
  Result<> write(Batch batch);
  // From now on `write` only stages its rows, which reads see at once, and calls `on_staged`.
  void write_behind(std::function<void()> on_staged);
  // Gives all that is staged to RocksDB, and so to the kernel. Blocks; may be called from any thread.
  Result<> store_staged();
  // The numbers of writes.
  [[nodiscard]] uint64_t last_staged() const;
  [[nodiscard]] uint64_t last_stored() const;
  [[nodiscard]] Result<> health() const;
  // What has been stored. Blocks; may be called from any thread.
  Result<> sync();

 private:
  struct State;
  explicit Database(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// Keys sort by table, then number, then name.
std::string row_key(char table, uint64_t number, std::string_view name = {});
uint64_t row_number(std::string_view key);
void put_row(Batch& batch, std::string key, const google::protobuf::MessageLite& value);

void erase_row(Batch& batch, std::string key);
void add_rows(Batch& batch, Batch further);

template <class Message>
Message parse_row(std::string_view value) {
  Message message;
  // RocksDB's checksums have vouched for these bytes.
  std::ignore = message.ParseFromArray(value.data(), static_cast<int>(value.size()));
  return message;
}

}  // namespace cistern::meta
