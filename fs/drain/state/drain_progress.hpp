#pragma once

#include "fs/backing/backing.hpp"
#include "fs/drain/plan/plan.hpp"
#include "transport/async/waiting.hpp"
#include "transport/base/invariant.hpp"

namespace cistern::fs {

enum class DrainPhase {
  // Learning which uploads and which burst the last sequencer had under way.
  kTakingOver,
  // Nothing is undrained.
  kIdle,
  // Suspended for a handover, or without a lease.
  kPaused,
  // Planning, uploading or publishing; or waiting to try one of them again.
  kDraining,
  // Publishing what can be salvaged, and setting the rest aside.
  kGivingUp,
  // The records have been given up, and the mount is being made to agree with the store.
  kReverting,
  // This node is the sequencer no more.
  kStopped,
};

// What holds the drain up.
struct Stall {
  Error error;
  // When the attempt began that met it.
  FileTime attempted = 0;

  [[nodiscard]] bool is_lasting() const { return !is_transient(error); }
};

// Where the drain stands. Its parts write this, and those who answer for it read it.
class DrainProgress {
 public:
  explicit DrainProgress(Loop& loop) : advanced(loop) {}

  [[nodiscard]] DrainPhase phase() const { return phase_; }
  void enter(DrainPhase next) {
    INVARIANT(may_follow(phase_, next));
    phase_ = next;
  }
  // Whether it may be changing the backing store.
  [[nodiscard]] bool is_busy() const {
    return phase_ != DrainPhase::kIdle && phase_ != DrainPhase::kPaused && phase_ != DrainPhase::kStopped;
  }
  [[nodiscard]] bool is_giving_up() const {
    return phase_ == DrainPhase::kGivingUp || phase_ == DrainPhase::kReverting;
  }

  void clear_stall() {
    stall.reset();
    lost.clear();
  }

  static constexpr bool may_follow(DrainPhase last, DrainPhase next) {
    using enum DrainPhase;
    switch (last) {
      case kTakingOver:
      case kIdle:
      case kPaused:
        return next == kIdle || next == kPaused || next == kDraining || next == kStopped;
      case kDraining:
        return next != kTakingOver && next != kReverting;
      case kGivingUp:
        return next == kReverting || next == kDraining;
      case kReverting:
        return next == kDraining;
      case kStopped:
        break;
    }
    return false;
  }

  // Notified when any of this has changed.
  AsyncCondVar advanced;
  // The burst that is being published.
  std::optional<Plan> burst;
  uint64_t largest_burst_bytes = 0;

  std::optional<Stall> stall;
  // Of a stall that lasts: the files without a copy, and what LossReport says of them.
  std::vector<std::string> lost;
  bool is_unsynced_tail = false;
  // Of the uploads that the store last had no room for.
  uint64_t unfitting_bytes = 0;
  // What giving up has last done, for people.
  std::string settlement;

 private:
  DrainPhase phase_ = DrainPhase::kTakingOver;
};

}  // namespace cistern::fs
