#include "daemon/coordination/turns.hpp"

#include <cmath>
#include <set>

namespace cistern::daemon {
namespace {

// Jobs without a period are a set of their own, with the priority of a period of some minutes.
constexpr double kSetWithoutPeriod = 2.5;

double set_of(const DrainRequest& request) {
  return request.period_seconds ? std::round(std::log10(*request.period_seconds)) : kSetWithoutPeriod;
}

}  // namespace

Place place_of(const DrainRequest& own, std::span<const DrainRequest> others, double handover) {
  Place place = Place::kFirst;
  for (const DrainRequest& other : others) {
    const bool is_ending =
        other.is_draining && static_cast<double>(other.bytes_left) < handover * other.bytes_per_second;
    const bool is_earlier = std::tie(other.requested_at, other.name) < std::tie(own.requested_at, own.name);
    if (set_of(other) == set_of(own) && is_earlier && !is_ending)
      place = std::max(place, other.is_draining && !other.is_on_trial ? Place::kNext : Place::kLater);
  }
  return place;
}

double longest_wait(double allowed, uint64_t bytes, double speed) {
  // It will then have to share the store.
  constexpr double kMargin = 1.5;
  return speed > 0 ? allowed - kMargin * static_cast<double>(bytes) / speed : allowed / 2;
}

double share_by_priority(const DrainRequest& own, std::span<const DrainRequest> others) {
  std::set sets{set_of(own)};
  for (const DrainRequest& other : others) sets.insert(set_of(other));
  double sum = 0;
  for (const double set : sets) sum += std::pow(10, set_of(own) - set);
  return 1 / sum;
}

}  // namespace cistern::daemon
