#include "fs/rhythm/stream_search.hpp"

#include <algorithm>
#include <array>

namespace cistern {
namespace {

constexpr Duration kTrialLength = 500ms;
// In rungs. One that helps is repeated.
constexpr std::array kMoves{2, -2, 1, -1};
// Less of a difference is taken for noise, and then fewer streams win.
constexpr double kLeastGain = 1.05;
constexpr double kMostLoss = 0.97;
constexpr size_t kLongestRest = 128;

}  // namespace

size_t StreamSearch::streams_at(int rung) {
  return rung == 0 ? 1 : size_t{rung % 2 == 1 ? 2U : 3U} << static_cast<unsigned>((rung - 1) / 2);
}

StreamSearch::StreamSearch(size_t first_guess) {
  while (streams_at(best_) < std::min(first_guess, kMostStreams)) trying_ = ++best_;
}

void StreamSearch::note(double work, Duration stream_time, bool were_all_busy) {
  (were_all_busy ? busy_time_ : idle_time_) += stream_time;
  if (were_all_busy) work_ += work;
  const Duration enough = kTrialLength * static_cast<int64_t>(streams());
  if (busy_time_ >= enough) {
    conclude(work_ / in_seconds(busy_time_) * static_cast<double>(streams()));
  } else if (trying_ > best_ && idle_time_ >= enough) {
    conclude(0);  // The job has no use for so many.
  }
}

void StreamSearch::conclude(double speed) {
  ++trial_;
  work_ = 0;
  busy_time_ = idle_time_ = {};
  if (trying_ == best_) {
    // A store that has changed is searched again at once.
    const bool has_changed = speed > 1.3 * speed_ || speed < speed_ / 1.3;
    top_speed_ = speed_ = has_changed ? speed : (speed_ + speed) / 2;
    if (has_changed) rests_ = 8;
    if (!has_changed && --rests_left_ > 0) return;
    move_ = 0;
  } else if (trying_ > best_ ? speed > kLeastGain * speed_ : speed >= kMostLoss * top_speed_) {
    best_ = trying_;
    speed_ = speed;
    top_speed_ = std::max(top_speed_, speed);
  } else {
    ++move_;
  }
  try_next_move();
}

void StreamSearch::try_next_move() {
  for (; move_ < kMoves.size(); ++move_) {
    trying_ = best_ + kMoves.at(move_);
    if (trying_ >= 0 && streams_at(trying_) <= kMostStreams) return;
  }
  trying_ = best_;
  rests_left_ = rests_ = std::min(2 * rests_, kLongestRest);
}

}  // namespace cistern
