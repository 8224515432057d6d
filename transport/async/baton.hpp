#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "transport/base/synchronized.hpp"

namespace cistern {

// The right to run a loop, and the work that threads without it have posted. The loop's own thread, the
// *owner*, has it at first. Nobody ever waits for it: its holder does what the others leave. Thread-safe.
class Baton {
 public:
  using Work = std::move_only_function<void()>;
  // What its holder has done to have the owner woken by events.
  enum class Alarms : uint8_t { kUnset, kSet };

  explicit Baton(std::function<void()> wake_owner) : wake_owner_(std::move(wake_owner)) {}

  void post(Work work);
  // For a thread that is about to call `try_take`.
  void post_quietly(Work work) { state_.lock()->posted.push_back(std::move(work)); }
  void take_posted(std::deque<Work>& ready);

  bool try_take() { return !std::exchange(state_.lock()->is_taken, true); }
  // For the owner. If another thread has it, that one looks at the events again, and the owner is to sleep.
  bool take_or_sleep();

  // These keep it, and return false, if there is more to do, or if the owner would sleep without alarms.
  bool put_down(Alarms alarms);
  bool put_down_to_sleep();
  // For the owner, which takes it again without being woken.
  void leave() { state_.lock()->is_taken = false; }
  // Leaves the rest to the owner.
  void hand_back();

 private:
  struct State {
    std::vector<Work> posted;
    bool is_taken = true;
    // The owner has woken and found it taken, perhaps after the holder's last look at the events.
    bool has_news = false;
    // Nothing is on the way to wake it.
    bool is_owner_asleep = false;

    [[nodiscard]] bool has_work() const { return has_news || !posted.empty(); }
  };

  void wake_owner(Locked<State> state);

  const std::function<void()> wake_owner_;
  Synchronized<State> state_;
};

}  // namespace cistern
