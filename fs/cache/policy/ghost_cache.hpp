#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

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
    for (const Ghost ghost : {recent_.get(hash), sample_.get(hash)}) {
      if (ghost.mark == mark_of(hash)) return Usage{ghost.last, ghost.heat};
    }
    return std::nullopt;
  }

  void put(uint64_t hash, Usage usage) {
    const Ghost ghost{usage.last, usage.heat, mark_of(hash)};
    recent_.set(hash, ghost);
    if (ghost.mark >= sample_.get(hash).mark) sample_.set(hash, ghost);
  }

 private:
  struct Ghost {
    uint64_t last = 0;
    float heat = 0;
    uint32_t mark = 0;
  };

  // One ghost for each remainder of a hash. It takes memory only where it is used.
  template <size_t kSize>
  class Table {
   public:
    [[nodiscard]] Ghost get(uint64_t hash) const {
      const auto& page = pages_.at(hash % kSize / kPage);
      return page ? page->at(hash % kPage) : Ghost();
    }
    void set(uint64_t hash, Ghost ghost) {
      auto& page = pages_.at(hash % kSize / kPage);
      if (!page) page = std::make_unique<std::array<Ghost, kPage>>();
      page->at(hash % kPage) = ghost;
    }

   private:
    static constexpr size_t kPage = 256;

    std::array<std::unique_ptr<std::array<Ghost, kPage>>, kSize / kPage> pages_;
  };

  static uint32_t mark_of(uint64_t hash) { return static_cast<uint32_t>(hash >> 32U) | 1U; }

  Table<1U << 17U> recent_;
  Table<1U << 12U> sample_;
};

}  // namespace cistern::fs
