#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "fs/layer.hpp"

namespace cistern::fs {

// The longest recent gap between two reads of a chunk. Time is counted in bytes read, so that a pause ages
// nothing. A gap stays recent for half its own length, which bridges an epoch's start, when all gaps are
// short.
class ReuseHorizon {
 public:
  void note_gap(uint64_t gap, uint64_t now) {
    if (gap == 0) return;
    Gap& similar = by_magnitude_.at(std::bit_width(gap) - 1);
    similar.length = similar.recent_until < now ? gap : std::max(similar.length, gap);
    similar.recent_until = std::max(similar.recent_until, now + gap / 2);
  }

  // 0 if nothing has been read again lately.
  [[nodiscard]] uint64_t longest(uint64_t now) const {
    const auto recent = std::find_if(by_magnitude_.rbegin(), by_magnitude_.rend(),
                                     [&](const Gap& gap) { return gap.recent_until >= now; });
    return recent == by_magnitude_.rend() ? 0 : recent->length;
  }

 private:
  struct Gap {
    uint64_t length = 0;
    uint64_t recent_until = 0;
  };

  std::array<Gap, 64> by_magnitude_{};
};

}  // namespace cistern::fs
