#pragma once

#include <random>

#include "transport/base/time.hpp"

#include "test/simulation/layer.hpp"

namespace cistern::simulation {

// All chance in a run comes from here. It uses no distribution of the standard library, which differ.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t roll() { return engine_(); }
  uint64_t below(uint64_t limit) { return roll() % limit; }
  bool one_in(uint64_t times) { return times > 0 && below(times) == 0; }
  Duration between(Duration least, Duration most) {
    return least + Duration(below((most - least).count() + 1));
  }

  template <class Range>
  auto pick(const Range& range) {
    return *std::next(range.begin(), static_cast<ptrdiff_t>(below(range.size())));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace cistern::simulation
