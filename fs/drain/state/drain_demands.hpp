#pragma once

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/async/waiting.hpp"

namespace cistern::fs {

// A `drain --make-room`, and what has come of it.
struct RoomRequest {
  FileTime since = 0;
  bool force = false;
  Instant lapses;
  // Nothing more goes before then.
  Instant resumes;
  std::set<std::string> removed;
  std::string refusal;
};

// What others want of the drain.
struct DrainDemands {
  explicit DrainDemands(Loop& loop) : changed(loop) {}

  [[nodiscard]] bool is_asked_to_give_up() const {
    return give_up_asked > given_up && Clock::now() < give_up_lapses;
  }

  // Ends the drain's pause between two rounds or attempts.
  AsyncCondVar changed;
  // The records up to this one are waited for, so their burst is cut there.
  Seq forced = 0;
  // Someone waits for the hidden files to go too.
  bool sweep_wanted = false;
  // No further burst is begun.
  bool is_suspended = false;
  // When someone last began to wait.
  FileTime retry_asked = 0;

  // When giving up was last asked for, was last done, and has last failed.
  FileTime give_up_asked = 0;
  FileTime given_up = 0;
  FileTime give_up_failed = 0;
  // Nothing is given up for someone who no longer waits.
  Instant give_up_lapses;
  bool user_gives_up = false;

  RoomRequest room;
};

}  // namespace cistern::fs
