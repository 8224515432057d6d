#include <random>

#include "daemon/coordination/spare_capacity.hpp"
#include "daemon/coordination/stream_budget.hpp"
#include "daemon/coordination/turns.hpp"
#include "test/catch.hpp"

namespace cistern::daemon {
namespace {

DrainRequest request_at(double time, std::optional<double> period, bool is_draining = false) {
  return {.period_seconds = period,
          .requested_at = time,
          .bytes_left = 1000,
          .is_draining = is_draining,
          .bytes_per_second = 100};
}

TEST_CASE("a job waits only for earlier jobs whose periods have its order of magnitude") {
  const std::vector others{request_at(1, 60, true), request_at(2, 300), request_at(1, std::nullopt, true)};
  CHECK(place_of(request_at(0, 100), others, 0) == Place::kFirst);
  CHECK(place_of(request_at(1.5, 100), others, 0) == Place::kNext);
  CHECK(place_of(request_at(3, 100), others, 0) == Place::kLater);
  CHECK(place_of(request_at(3, 320), others, 0) == Place::kFirst);
  CHECK(place_of(request_at(3, std::nullopt), others, 0) == Place::kNext);
  CHECK(place_of(request_at(3, std::nullopt), others, 11) == Place::kFirst);
}

TEST_CASE("a set with a tenth of the period has ten times the share") {
  const std::vector others{request_at(0, 10), request_at(0, 100), request_at(1, 100)};
  CHECK(std::abs(share_by_priority(others[0], others) - 10.0 / 11) < 1e-9);
  CHECK(std::abs(share_by_priority(others[1], others) - 1.0 / 11) < 1e-9);
}

TEST_CASE("a job stops waiting in time for its deadline, whether it knows its speed or not") {
  CHECK(longest_wait(300, 1000, 10) == 150);
  CHECK(longest_wait(300, 1000, 1) < 0);
  CHECK(longest_wait(300, 1000, 0) == 150);
}

TEST_CASE("the next job goes on beside the first only if the store then takes more") {
  const Instant began = Instant() + 1h;
  SpareCapacity with_room;
  SpareCapacity full;
  REQUIRE(with_room.admits(0, 100, 60, began));
  REQUIRE(full.admits(0, 100, 60, began));
  CHECK(with_room.admits(90, 95, 60, began + SpareCapacity::kTrialLength));
  CHECK_FALSE(full.admits(52, 51, 60, began + SpareCapacity::kTrialLength));
  CHECK_FALSE(full.admits(0, 100, 60, began + 2min));
  CHECK(full.admits(0, 20, 60, began + 2min));
}

TEST_CASE("while a curve is unknown, streams are handed out evenly up to what each job would use") {
  const std::vector<DrainRequest> jobs{
      {.streams = 2}, {.streams = 16}, {.streams = 16, .curve = {{1, 1}, {8, 100}}}};
  CHECK(divide_streams(jobs, 12) == std::vector<uint64_t>{2, 5, 5});
  CHECK(divide_streams(jobs, 2) == std::vector<uint64_t>{1, 1, 1});
}

TEST_CASE("with all curves known, no other division of the streams is faster") {
  std::mt19937_64 dice(GENERATE(range(0U, 4U)));
  for (int round = 0; round < 50; ++round) {
    std::vector<DrainRequest> jobs(3);
    for (DrainRequest& job : jobs) {
      for (const uint64_t streams : {1, 2, 4, 8}) job.curve[streams] = static_cast<double>(1 + dice() % 100);
    }
    const uint64_t budget = 3 + dice() % 20;
    double best = 0;
    for (const auto& [one, first] : jobs[0].curve) {
      for (const auto& [two, second] : jobs[1].curve) {
        for (const auto& [three, third] : jobs[2].curve)
          best = std::max(best, one + two + three <= budget ? first + second + third : 0);
      }
    }
    const std::vector<uint64_t> streams = divide_streams(jobs, budget);
    REQUIRE(streams[0] + streams[1] + streams[2] <= budget);
    REQUIRE(jobs[0].curve.at(streams[0]) + jobs[1].curve.at(streams[1]) + jobs[2].curve.at(streams[2]) ==
            best);
  }
}

TEST_CASE("a budget reads as people write it, or is refused") {
  using namespace std::string_literals;
  for (const std::string& text : {"16"s, "\xef\xbb\xbf 16\r\n\r\n"s, "Streams\n16\n"s,
                                  "# since 2024\nSTREAMS = 16"s, "streams;16\r"s, "\xff\xfe\x31\0\x36\0"s})
    CHECK(parse_stream_budget(text) == 16U);
  for (const char* text : {"", "0", "-4", "1.5", "many", "8\n16", "5000"})
    CHECK_FALSE(parse_stream_budget(text));
}

}  // namespace
}  // namespace cistern::daemon
