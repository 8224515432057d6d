#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "meta/layer.hpp"

namespace cistern::meta {

// Rows that have been written, and that RocksDB has yet to be given. Not thread-safe.
class StagedRows {
 public:
  // Empty for a row that is erased.
  using Value = std::optional<std::string>;
  using Rows = std::vector<std::pair<std::string, Value>>;

  // Each batch has a higher number than the last.
  void put(std::string key, Value value, uint64_t batch) {
    rows_[std::move(key)] = {std::move(value), batch};
  }
  // Null if it is not staged.
  [[nodiscard]] const Value* find(std::string_view key) const {
    const auto row = rows_.find(key);
    return row == rows_.end() ? nullptr : &row->second.value;
  }
  // In order, from the key `first` on.
  [[nodiscard]] Rows with_prefix(std::string_view prefix, std::string_view first) const {
    Rows found;
    for (auto row = rows_.lower_bound(first); row != rows_.end() && row->first.starts_with(prefix); ++row)
      found.emplace_back(row->first, row->second.value);
    return found;
  }
  void for_each(const auto& visit) const {
    for (const auto& [key, row] : rows_) visit(key, row.value);
  }
  // Hands each to `take`.
  void remove_up_to(uint64_t batch, const auto& take) {
    for (auto row = rows_.begin(); row != rows_.end();) {
      const auto present = row++;
      if (present->second.batch > batch) continue;
      auto removed = rows_.extract(present);
      take(std::move(removed.key()), std::move(removed.mapped().value));
    }
  }

 private:
  struct Row {
    Value value;
    uint64_t batch = 0;
  };
  std::map<std::string, Row, std::less<>> rows_;
};

}  // namespace cistern::meta
