#pragma once

#include <algorithm>
#include <vector>

#include "meta/kv/staged_rows.hpp"

namespace cistern::meta {

// Rows that were lately stored or read, and keys that had none, in fixed memory. A change reads the same few
// rows as the one before it, and RocksDB takes ten times as long to find them. Not thread-safe.
class RecentRows {
 public:
  using Value = StagedRows::Value;
  // Tells whether a row has been stored since it was looked for.
  enum class Stamp : uint64_t {};

  explicit RecentRows(size_t count) : slots_(std::max<size_t>(1, count)) {}

  // Null if it is not known.
  [[nodiscard]] const Value* find(std::string_view key) const {
    const Slot& slot = slots_[place_of(key)];
    return slot.is_filled && slot.key == key ? &slot.value : nullptr;
  }
  [[nodiscard]] Stamp stamp(std::string_view key) const { return Stamp{slots_[place_of(key)].stores}; }

  void note_stored(std::string key, Value value) {
    Slot& slot = slots_[place_of(key)];
    ++slot.stores;
    fill(slot, std::move(key), std::move(value));
  }
  // `before` is from before the read began.
  void note_read(std::string_view key, const Value& value, Stamp before) {
    Slot& slot = slots_[place_of(key)];
    if (Stamp{slot.stores} == before && is_small(value)) fill(slot, std::string(key), value);
  }

 private:
  static constexpr size_t kLargestValue = 512;

  struct Slot {
    std::string key;
    Value value;
    uint64_t stores = 0;
    bool is_filled = false;
  };

  static bool is_small(const Value& value) { return !value || value->size() <= kLargestValue; }
  static void fill(Slot& slot, std::string key, Value value) {
    slot.is_filled = is_small(value);
    if (!slot.is_filled) return;
    slot.key = std::move(key);
    slot.value = std::move(value);
  }
  [[nodiscard]] size_t place_of(std::string_view key) const {
    return std::hash<std::string_view>()(key) % slots_.size();
  }

  std::vector<Slot> slots_;
};

}  // namespace cistern::meta
