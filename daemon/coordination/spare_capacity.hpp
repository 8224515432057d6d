#pragma once

#include <optional>

#include "daemon/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// A job that can't fill the store must not have it alone. So the next in line drains beside it for a moment,
// and goes on if the store has then taken more in all.
class SpareCapacity {
 public:
  static constexpr Duration kTrialLength = 3s;

  // For a job that is next in line. Speeds are in bytes a second. Returns whether it is to drain.

  bool admits(double own, double others, double seconds_to_wait, Instant now) {
    if (is_admitted_) return true;
    if (!trial_) {
      const double full_at = std::max(now < heard_expiry_ ? heard_ : 0, store_speed(now));
      const bool seems_full = full_at > 0 && others > 0.7 * full_at;
      if (others == 0 || seems_full || now < next_trial_ || seconds_to_wait < in_seconds(kTrialLength))
        return false;
      trial_ = {now + kTrialLength, others};
    }
    if (now < trial_->ends) return true;
    is_admitted_ = own + others - trial_->others_before > 0.6 * own;
    if (!is_admitted_) {
      store_speed_ = std::max(own + others, trial_->others_before);
      expiry_ = now + kMemory;
      next_trial_ = now + kRest;
    }
    trial_.reset();
    return is_admitted_;
  }
  // Its request has ended, or it is no longer next.
  void stand_down() {
    trial_.reset();
    is_admitted_ = false;
  }

  [[nodiscard]] bool is_trying() const { return trial_.has_value(); }

  // Another job's `store_speed`.
  void hear(double speed, Instant now) {
    if (speed == 0) return;
    heard_ = speed;
    heard_expiry_ = now + kMemory;
  }
  // As this job has measured it; 0 if it has not.
  [[nodiscard]] double store_speed(Instant now) const { return now < expiry_ ? store_speed_ : 0; }

 private:
  static constexpr Duration kRest = 1min;
  // The store has other users too.
  static constexpr Duration kMemory = 10min;

  struct Trial {
    Instant ends;
    double others_before;
  };

  std::optional<Trial> trial_;
  bool is_admitted_ = false;
  Instant next_trial_;
  double store_speed_ = 0;
  Instant expiry_;
  double heard_ = 0;
  Instant heard_expiry_;
};

}  // namespace cistern::daemon
