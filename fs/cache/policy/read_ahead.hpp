#pragma once

#include <utility>

#include "fs/cache/policy/chunk.hpp"

namespace cistern::fs {

// Decides what to fetch ahead of one reader. The window grows with the length of the sequential run, so that
// reading a header or one record fetches nothing extra.
class ReadAhead {
 public:
  // Notes a read, and returns the range [first, second) of the file that has newly become worth fetching.
  std::pair<uint64_t, uint64_t> advance(uint64_t offset, uint64_t size, uint64_t most_chunks) {
    // The kernel's own read-ahead arrives slightly out of order.
    const bool sequential = offset <= end_ + kSlack && end_ <= offset + kSlack;
    if (!sequential) run_ = end_ = requested_ = 0;
    run_ += size;
    end_ = std::max(end_, offset + size);
    if (run_ < kMinRun) return {};
    const uint64_t from = std::max(requested_, chunk_count(end_) * kChunkSize);
    requested_ =
        std::max(from, chunk_count(end_ + std::min(4 * run_, most_chunks * kChunkSize)) * kChunkSize);
    return {from, requested_};
  }

 private:
  static constexpr uint64_t kSlack = kChunkSize / 2;
  static constexpr uint64_t kMinRun = kChunkSize / 4;

  uint64_t run_ = 0;
  uint64_t end_ = 0;
  uint64_t requested_ = 0;
};

}  // namespace cistern::fs
