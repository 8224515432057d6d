#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "transport/base/synchronized.hpp"

namespace cistern {

// A thread that does another's job while that one is held up on an errand. An errand that ends in time does
// not wake it.
class Deputy {
 public:
  // `stand_in` runs on the deputy's thread, and must return soon after `relieve` has been called on the
  // other.
  Deputy(std::function<void()> stand_in, std::function<void()> relieve);
  Deputy(const Deputy&) = delete;
  ~Deputy();

  // Does the errand. Returns whether the deputy has stood in, which has ended by then.
  bool cover(std::move_only_function<void()> errand);

 private:
  enum class Cover : uint8_t { kUnneeded, kAwaited, kUnderWay, kOver };
  struct State {
    uint64_t errands = 0;
    Cover cover = Cover::kUnneeded;
    bool is_asleep = false;
    bool is_dismissed = false;
  };

  void watch();

  const std::function<void()> stand_in_;
  const std::function<void()> relieve_;
  Synchronized<State> state_;
  std::condition_variable changed_;
  std::jthread thread_{[this] { watch(); }};
};

}  // namespace cistern
