#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

namespace cistern::meta {

// The way that a directory's names take from its home to the other members, so that none is asked by more
// than `fan_out`. Members are known by their places in the epoch. The home is the root.
struct LeaseTree {
  size_t members;
  size_t fan_out;
  size_t home;

  // Whom that member asks. Empty if it is the home, or asks that.
  [[nodiscard]] std::optional<size_t> relay_of(size_t place) const {
    const size_t position = position_of(place);
    if (position <= fan_out) return std::nullopt;
    return (home + (position - 1) / fan_out) % members;
  }

  // How many are below it.
  [[nodiscard]] size_t dependants_of(size_t place) const {
    size_t count = 0;
    for (size_t first = position_of(place) * fan_out + 1, width = fan_out; first < members;
         first = first * fan_out + 1, width *= fan_out)
      count += std::min(width, members - first);
    return count;
  }

  [[nodiscard]] size_t position_of(size_t place) const { return (place + members - home) % members; }
};

}  // namespace cistern::meta
