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
    last_offset_ = offset;
    run_ += size;
    end_ = std::max(end_, offset + size);
    if (run_ < kMinRun) return {};
    const uint64_t from = std::max(requested_, chunk_count(end_) * kChunkSize);
    requested_ =
        std::max(from, chunk_count(end_ + std::min(4 * run_, most_chunks * kChunkSize)) * kChunkSize);
    return {from, requested_};
  }

  // The range around and after the last read that is worth having in memory. `memcpy` may go through a
  // mapping backwards.
  [[nodiscard]] std::pair<uint64_t, uint64_t> nearby() const {
    if (run_ < kMinRun / 2) return {};
    return {last_offset_, end_ + std::min(2 * run_, 2 * kChunkSize)};
  }

 private:
  static constexpr uint64_t kSlack = kChunkSize / 2;
  static constexpr uint64_t kMinRun = kChunkSize / 4;

  uint64_t run_ = 0;
  uint64_t last_offset_ = 0;
  uint64_t end_ = 0;
  uint64_t requested_ = 0;
};

}  // namespace cistern::fs
