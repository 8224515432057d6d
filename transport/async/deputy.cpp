#include "transport/async/deputy.hpp"

#include "transport/base/time.hpp"

namespace cistern {
namespace {

// It steps in when it finds the same errand twice.
constexpr Duration kLookInterval = 2ms;

}  // namespace

Deputy::Deputy(std::function<void()> stand_in, std::function<void()> relieve)
    : stand_in_(std::move(stand_in)), relieve_(std::move(relieve)) {}

Deputy::~Deputy() {
  state_.lock()->is_dismissed = true;
  changed_.notify_all();
}

bool Deputy::cover(std::move_only_function<void()> errand) {
  auto state = state_.lock();
  ++state->errands;
  state->cover = Cover::kAwaited;
  const bool is_asleep = state->is_asleep;
  state.unlock();
  if (is_asleep) changed_.notify_all();
  errand();
  state.relock();
  if (state->cover == Cover::kUnderWay) {
    state.unlock();
    relieve_();
    state.relock();
    changed_.wait(state.native(), [&] { return state->cover == Cover::kOver; });
  }
  return std::exchange(state->cover, Cover::kUnneeded) == Cover::kOver;
}

void Deputy::watch() {
  for (auto state = state_.lock(); !state->is_dismissed;) {
    const uint64_t before = state->errands;
    changed_.wait_for(state.native(), kLookInterval, [&] { return state->is_dismissed; });
    if (state->errands != before) continue;
    if (state->cover == Cover::kAwaited) {
      state->cover = Cover::kUnderWay;
      state.unlock();
      stand_in_();
      state.relock();
      state->cover = Cover::kOver;
      changed_.notify_all();
    }
    state->is_asleep = true;
    changed_.wait(state.native(), [&] { return state->is_dismissed || state->errands != before; });
    state->is_asleep = false;
  }
}

}  // namespace cistern
