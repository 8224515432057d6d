#pragma once

#include <optional>

#include "fs/layer.hpp"
#include "transport/base/moving_rate.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Chooses where writes go that the local disk has no room for: to peers or to the backing store, whichever
// has lately taken them sooner. One that has not been measured for a while gets the next few.
class OverflowChoice {
 public:
  enum class Destination { kPeers, kStore };

  // With no bytes, for a sync; or for an attempt that came to nothing.
  void note(Destination place, uint64_t bytes, Duration time, Instant now) {
    Figure& figure = place == Destination::kPeers ? peers_ : store_;
    if (now - figure.noted > kFiguresLast) figure = {};
    figure.bytes.add(static_cast<double>(bytes), time);
    figure.noted = now;
  }

  [[nodiscard]] Destination choose(Instant now) const {
    const auto peers = speed(Destination::kPeers, now);
    const auto store = speed(Destination::kStore, now);
    return !peers || (store && *peers >= *store) ? Destination::kPeers : Destination::kStore;
  }

  // In bytes a second. Empty while too little is known.
  [[nodiscard]] std::optional<double> speed(Destination place, Instant now) const {
    const Figure& figure = place == Destination::kPeers ? peers_ : store_;
    if (now - figure.noted > kFiguresLast ||
        (figure.bytes.amount() < kEnoughBytes && figure.bytes.seconds() < kEnoughSeconds))
      return std::nullopt;
    return figure.bytes.per_second();
  }

 private:
  static constexpr Duration kFiguresLast = 10min;

  static constexpr double kEnoughBytes = 8 << 20;
  static constexpr double kEnoughSeconds = 0.1;

  struct Figure {
    MovingRate bytes{10s};
    Instant noted;
  };

  Figure peers_;
  Figure store_;
};

}  // namespace cistern::fs
