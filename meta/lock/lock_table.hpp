#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "meta/layer.hpp"
#include "meta/lock/locks.pb.h"

namespace cistern::meta {

// Locks by file, which split and merge as those of `fcntl` do.
class LockTable {
 public:
  static constexpr uint64_t kLastByte = INT64_MAX;

  // Another owner's lock that is in the way.
  [[nodiscard]] std::optional<Lock> conflict(const Lock& wanted) const;
  // Replaces what the same owner holds of that range.
  void set(Lock wanted);

  [[nodiscard]] size_t count(uint64_t file) const;
  [[nodiscard]] bool holds_any(const Lock& owner) const;
  [[nodiscard]] std::vector<Lock> all() const;

 private:
  std::unordered_map<uint64_t, std::vector<Lock>> files_;
};

}  // namespace cistern::meta
