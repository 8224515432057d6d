#pragma once

#include <atomic>

#include "fs/cache/policy/chunk.hpp"

namespace cistern::fs {

// Bounds what a full cache fetches beyond what programs ask for. Whoever reads a chunk to its end pays for
// the next, while scattered small reads soon get no more than they ask. Thread-safe.
class FetchBudget {
 public:
  void note_asked(uint64_t bytes) {
    if (left_ < kMax) left_ += kPerByteAsked * bytes;
  }

  // Only from one thread.
  [[nodiscard]] bool spend(uint64_t bytes) {
    if (left_ < bytes) return false;
    left_ -= bytes;
    return true;
  }

 private:
  static constexpr uint64_t kPerByteAsked = 2;
  static constexpr uint64_t kMax = 64 * kChunkSize;

  std::atomic<uint64_t> left_ = 8 * kChunkSize;
};

}  // namespace cistern::fs
