#include "fs/drain/pacing/upload_throughput.hpp"

#include <cmath>

#include "test/catch.hpp"

namespace cistern::fs {

TEST_CASE("the pace of uploads leaves out idle time, and follows a store that slows down") {
  UploadThroughput pace;
  Instant now;
  CHECK_FALSE(pace.seconds_for(1, 1, now));
  const auto upload = [&](int seconds, uint64_t bytes_per_second) {
    pace.note_start(now += 1h);
    for (int second = 0; second < seconds; ++second) pace.note_bytes(bytes_per_second, now += 1s);
    pace.note_end(true, now);
    return *pace.seconds_for(10'000'000'000, 1, now);
  };
  CHECK(std::round(upload(5, 1'000'000'000)) == 10);
  CHECK(std::round(upload(5, 1'000'000'000)) == 10);
  CHECK(upload(100, 100'000'000) > 90);
}

TEST_CASE("a few lines of log do not pass for the store's bandwidth") {
  UploadThroughput pace;
  pace.note_start(Instant());
  pace.note_bytes(100, Instant(5ms));
  pace.note_end(true, Instant(5ms));
  CHECK(*pace.seconds_for(1'000'000'000, 1, Instant(1s)) < 10);
}

}  // namespace cistern::fs
