#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "fs/layer.hpp"

namespace cistern::fs {

// How a chunk has been read, by the clock of `Admission`.
struct Usage {
  // 0 for one that an earlier job left, and this one has not touched.
  uint64_t last = 0;
  // The number of reads, of which old ones fade.
  float heat = 0;
};

// Remembers the usage of chunks that are not cached, in fixed memory: of most recent ones, and of a sample
// that stays put, so that a second read is noticed however large the dataset is.
class GhostCache {
 public:
  [[nodiscard]] std::optional<Usage> find(uint64_t hash) const {
    if (recent_.empty()) return std::nullopt;
    for (const Ghost* ghost : {&recent_[hash % kRecent], &sample_[hash % kSample]}) {
      if (ghost->mark == mark_of(hash)) return Usage{ghost->last, ghost->heat};
    }
    return std::nullopt;
  }

  void put(uint64_t hash, Usage usage) {
    recent_.resize(kRecent);
    sample_.resize(kSample);
    const Ghost ghost{usage.last, usage.heat, mark_of(hash)};
    recent_[hash % kRecent] = ghost;
    if (Ghost& sampled = sample_[hash % kSample]; ghost.mark >= sampled.mark) sampled = ghost;
  }

 private:
  static constexpr size_t kRecent = 1U << 17U;
  static constexpr size_t kSample = 1U << 12U;

  struct Ghost {
    uint64_t last = 0;
    float heat = 0;
    uint32_t mark = 0;
  };

  static uint32_t mark_of(uint64_t hash) { return static_cast<uint32_t>(hash >> 32U) | 1U; }

  std::vector<Ghost> recent_;
  std::vector<Ghost> sample_;
};

}  // namespace cistern::fs
