#pragma once

#include "fs/layer.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// What programs have taken straight from the cache's files, which they count themselves. Thread-safe.
class SharedCounters {
 public:
  struct Totals {
    uint64_t read_bytes = 0;
    uint64_t mapped_bytes = 0;
  };

  SharedCounters();

  // Empty if the kernel gives none.
  [[nodiscard]] const UniqueFd& memory() const { return memory_; }
  [[nodiscard]] Totals totals() const;
  // For the memory of a daemon that has died.
  static void revoke_grants(const UniqueFd& memory);

 private:
  UniqueFd memory_;
};

}  // namespace cistern::fs
