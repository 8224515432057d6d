#include "transport/async/alerts.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

// A connection that breaks once fails many calls, but all at the same moment.
constexpr uint64_t kMinFailures = 3;
constexpr Duration kShortestStreak = 1s;
constexpr Duration kQuietTime = 1min;
constexpr size_t kMaxUntold = 10;

}  // namespace

void Alerts::raise(Kind kind, std::string text) { announce(extend(kind, std::move(text), kNoDeadline)); }

void Alerts::raise_again(Kind kind, std::string text) {
  Streak& streak = extend(kind, std::move(text), kNoDeadline);
  if (streak.alert.count > kMaxUntold) return spdlog::warn("{}", streak.alert.text);
  if (streak.alert.count == kMaxUntold) streak.alert.text += "; further ones are named only in the log";
  streak.stands = false;
  announce(streak);
}

void Alerts::note_failure(Kind kind, std::string text) {
  Streak& streak = extend(kind, std::move(text), kQuietTime);
  if (streak.alert.count >= kMinFailures && Clock::now() - streak.began >= kShortestStreak) announce(streak);
}

Alerts::Streak& Alerts::extend(Kind kind, std::string text, Duration lasts) {
  Streak& streak = streaks_[kind];
  if (Clock::now() >= streak.ends) streak = {.began = Clock::now()};
  streak.alert = {std::move(text), streak.alert.count + 1};
  streak.ends = Clock::now() + lasts;
  return streak;
}

void Alerts::announce(Streak& streak) {
  if (std::exchange(streak.stands, true)) return;
  spdlog::warn("{}", streak.alert.text);
  if (untold_.size() < 2 * kMaxUntold) untold_.push_back(streak.alert.text);
  raised_.notify_all();
}

std::map<Alerts::Kind, Alerts::Alert> Alerts::standing() const {
  std::map<Kind, Alert> found;
  for (const auto& [kind, streak] : streaks_) {
    if (streak.stands && Clock::now() < streak.ends) found[kind] = streak.alert;
  }
  return found;
}

}  // namespace cistern
