#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace cistern {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Instant = Clock::time_point;

// For calls that last as long as the backing store takes.
constexpr Duration kNoDeadline = 24h * 365;

// File times are nanoseconds since 1970.
using FileTime = int64_t;

inline FileTime file_time_now() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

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
