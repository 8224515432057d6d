#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <functional>

namespace cistern {

using namespace std::chrono_literals;
using Duration = std::chrono::nanoseconds;

struct Clock;
using Instant = std::chrono::time_point<Clock, Duration>;

// Stands in for real time while a whole cluster runs on one thread.
struct SimulatedTime {
  Instant now;
  // How long the next blocking call takes.
  std::function<Duration()> blocking;
};
inline SimulatedTime* simulated_time = nullptr;

// It runs on while the machine sleeps, so that a lease ends then too.
struct Clock {
  using duration = Duration;

  static Instant now() {
    if (simulated_time != nullptr) return simulated_time->now;
    timespec time{};
    ::clock_gettime(CLOCK_BOOTTIME, &time);
    return Instant(time.tv_sec * 1s + time.tv_nsec * 1ns);
  }
};

inline double in_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }
inline Duration to_duration(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

// For calls that last as long as the backing store takes.
constexpr Duration kNoDeadline = 24h * 365;

// File times are nanoseconds since 1970.
using FileTime = int64_t;

inline FileTime file_time_now() {
  if (simulated_time != nullptr) return simulated_time->now.time_since_epoch() / 1ns;
  return std::chrono::system_clock::now().time_since_epoch() / 1ns;
}

// Clamps to the years 1678 to 2261, which 64 bits of nanoseconds hold.
inline FileTime to_file_time(int64_t seconds, int64_t nanoseconds) {
  constexpr int64_t kLimit = 9'200'000'000;
  return (seconds > kLimit ? kLimit : seconds < -kLimit ? -kLimit : seconds) * 1'000'000'000 + nanoseconds;
}

inline timespec to_timespec(FileTime time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time * 1ns);
  return {.tv_sec = seconds.count(), .tv_nsec = (time * 1ns - seconds).count()};
}

}  // namespace cistern
