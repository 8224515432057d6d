#include "fs/drain/pacing/concurrency_tuner.hpp"

#include <algorithm>
#include <utility>

namespace cistern::fs {
namespace {

constexpr Duration kTrialLength = 500ms;

// Less of a difference is taken for noise, and then fewer streams win.
constexpr double kMinGain = 1.05;
constexpr double kMaxLoss = 0.97;
// In trials.
constexpr size_t kShortestRest = 32;
constexpr size_t kLongestRest = 256;

}  // namespace

size_t ConcurrencyTuner::streams_at(int rung) {
  return rung == 0 ? 1 : size_t{rung % 2 == 1 ? 2U : 3U} << static_cast<unsigned>((rung - 1) / 2);
}

ConcurrencyTuner::ConcurrencyTuner(size_t first_guess) {
  while (streams_at(best_) < std::min(first_guess, kMaxStreams)) trying_ = ++best_;
}

void ConcurrencyTuner::note(double work, Duration stream_time, size_t busy) {
  if (!std::exchange(is_warm_, true)) {
    ++trial_;
    return;
  }
  const bool were_all_busy = 4 * busy > 3 * streams();
  (were_all_busy ? busy_time_ : idle_time_) += stream_time;
  if (were_all_busy) work_ += work * static_cast<double>(busy);
  const Duration enough = kTrialLength * static_cast<int64_t>(streams());
  if (busy_time_ >= enough) {
    conclude(work_ / in_seconds(busy_time_));
  } else if (trying_ > best_ && idle_time_ >= enough) {
    conclude(0);  // The job has no use for so many.
  }
}

void ConcurrencyTuner::note_new_backlog() {
  if (trying_ != best_ || speed_ == 0) return;
  speed_is_old_ = true;
  work_ = 0;
  busy_time_ = idle_time_ = {};
}

void ConcurrencyTuner::conclude(double speed) {
  work_ = 0;
  busy_time_ = idle_time_ = {};
  int stride = 0;
  if (std::exchange(speed_is_old_, false)) {
    top_speed_ = speed_ = speed;
    tried_ = {best_ - 1, best_};
  } else if (trying_ == best_) {
    // A store that has changed is searched again at once.
    const bool has_changed = speed > 1.3 * speed_ || speed < speed_ / 1.3;
    // Once may be chance.
    if (speed_ > 0 && !std::exchange(had_changed_, has_changed) && has_changed) return;
    had_changed_ = false;
    top_speed_ = speed_ = has_changed ? speed : (3 * speed_ + speed) / 4;
    if (has_changed) rests_ = 0;
    if (!has_changed && --rests_left_ > 0) return;
    tried_ = {best_};
  } else if (trying_ > best_ ? speed > kMinGain * speed_ : speed >= kMaxLoss * top_speed_) {
    stride = trying_ > best_ ? 2 : -2;
    best_ = trying_;
    speed_ = speed;
    top_speed_ = std::max(top_speed_, speed);
  }
  try_next(stride);
}

void ConcurrencyTuner::try_next(int stride) {
  ++trial_;
  is_warm_ = false;
  for (const int step : {stride, 1, -1}) {
    trying_ = best_ + step;
    if (trying_ >= 0 && streams_at(trying_) <= kMaxStreams && tried_.insert(trying_).second) return;
  }
  trying_ = best_;
  rests_left_ = rests_ = std::clamp(2 * rests_, kShortestRest, kLongestRest);
}

}  // namespace cistern::fs
