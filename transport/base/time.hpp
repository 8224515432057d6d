#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace cistern {

using namespace std::chrono_literals;
using Duration = std::chrono::nanoseconds;

struct Clock;
using Instant = std::chrono::time_point<Clock, Duration>;

// File times are nanoseconds since 1970.
using FileTime = int64_t;

// Where the time comes from: the system, unless a test overrides these.
class TimeSource {
 public:
  virtual ~TimeSource() = default;

  // It runs on while the machine sleeps, so that a lease ends then too.
  [[nodiscard]] virtual Instant now() const;
  [[nodiscard]] virtual FileTime file_time() const {
    return std::chrono::system_clock::now().time_since_epoch() / 1ns;
  }
};

struct Clock {
  using duration = Duration;

  static Instant now() { return source->now(); }

  static inline const TimeSource kSystem{};
  static inline const TimeSource* source = &kSystem;
};

inline Instant TimeSource::now() const {
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return Instant(time.tv_sec * 1s + time.tv_nsec * 1ns);
}

inline double in_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }
inline Duration to_duration(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

// For calls that last as long as the backing store takes.
constexpr Duration kNoDeadline = 24h * 365;

inline FileTime file_time_now() { return Clock::source->file_time(); }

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
