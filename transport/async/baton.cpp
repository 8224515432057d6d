#include "transport/async/baton.hpp"

#include <algorithm>

namespace cistern {

void Baton::post(Work work) {
  auto state = state_.lock();
  state->posted.push_back(std::move(work));
  if (!state->is_taken) wake_owner(std::move(state));
}

void Baton::wake_owner(Locked<State> state) {
  if (!std::exchange(state->is_owner_asleep, false)) return;
  state.unlock();
  wake_owner_();
}

void Baton::take_posted(std::deque<Work>& ready) {
  const auto state = state_.lock();
  std::ranges::move(state->posted, std::back_inserter(ready));
  state->posted.clear();
  state->has_news = false;
}

bool Baton::take_or_sleep() {
  const auto state = state_.lock();
  const bool was_taken = std::exchange(state->is_taken, true);
  state->is_owner_asleep = state->has_news = was_taken;
  return !was_taken;
}

bool Baton::put_down(Alarms alarms) {
  const auto state = state_.lock();
  if (state->has_work() || (state->is_owner_asleep && alarms == Alarms::kUnset)) return false;
  state->is_taken = false;
  return true;
}

bool Baton::put_down_to_sleep() {
  const auto state = state_.lock();
  if (state->has_work()) return false;
  state->is_taken = false;
  state->is_owner_asleep = true;
  return true;
}

void Baton::hand_back() {
  auto state = state_.lock();
  state->is_taken = false;
  wake_owner(std::move(state));
}

}  // namespace cistern
