#include <functional>
#include <random>

#include "fs/drain/pacing/concurrency_tuner.hpp"
#include "fs/drain/pacing/token_bucket.hpp"
#include "fs/overflow/overflow_choice.hpp"
#include "test/catch.hpp"

namespace cistern::fs {
namespace {

using Bandwidth = std::function<double(double streams)>;

// Returns the mean bandwidth, measured with an error of up to 2%.
double drain_for(int seconds, ConcurrencyTuner& search, const Bandwidth& bandwidth) {
  std::mt19937_64 random(seconds);
  double bytes = 0;
  for (int turn = 0; turn < 4 * seconds; ++turn) {
    const size_t streams = search.streams();
    const double work = bandwidth(static_cast<double>(streams)) / 4;
    search.note(work * std::uniform_real_distribution(0.98, 1.02)(random),
                250ms * static_cast<int64_t>(streams), streams);
    bytes += work;
  }
  return bytes / seconds;
}

Bandwidth peaking_at(double best) {
  return [best](double streams) { return std::min(streams / best, best / streams); };
}

}  // namespace

TEST_CASE("the search finds the streams at which a store peaks, from above and from below") {
  for (const size_t best : {1, 2, 6, 24, 192}) {
    for (const size_t guess : {4, 64, 1024}) {
      CAPTURE(best, guess);
      ConcurrencyTuner search(guess);
      drain_for(20, search, peaking_at(static_cast<double>(best)));
      CHECK(search.best() == best);
      CHECK(drain_for(300, search, peaking_at(static_cast<double>(best))) > 0.95);
    }
  }
}

TEST_CASE("of the numbers of streams that are equally fast, the search keeps the fewest") {
  ConcurrencyTuner search(256);
  drain_for(600, search, [](double streams) { return std::min(streams, 12.0); });
  CHECK(search.best() == 12);
}

TEST_CASE("the search follows a store that changes") {
  ConcurrencyTuner search(4);
  drain_for(100, search, peaking_at(32));
  drain_for(15, search, peaking_at(3));
  CHECK(search.best() == 3);
}

TEST_CASE("one stream for a file that takes no more does not hold back the many files after it") {
  ConcurrencyTuner search(4);
  drain_for(20, search, [](double) { return 0.8; });
  REQUIRE(search.best() == 1);
  search.note_new_backlog();
  drain_for(2, search, [](double streams) { return std::min(1.0, 0.7 * streams); });
  CHECK(search.best() == 2);
}

TEST_CASE("the search does not climb on streams that the job leaves unused") {
  ConcurrencyTuner search(4);
  for (int turn = 0; turn < 1000; ++turn) {
    const auto used = std::min<int64_t>(4, static_cast<int64_t>(search.streams()));
    search.note(static_cast<double>(used), 250ms * used, used);
  }
  CHECK(search.best() == 4);
}

TEST_CASE("a bucket gives its rate, and saves up nothing while it is idle") {
  TokenBucket bucket;
  for (Instant now(1h); now < Instant(4h); now += 1h) {
    const Instant began = now;
    for (int taken = 0; taken < 100;) {
      const Duration wait = bucket.take(2'000'000, 10e6, now);
      taken += wait == 0s ? 1 : 0;
      now += wait;
    }
    CHECK(now - began > 19900ms);
    CHECK(now - began < 20100ms);
  }
}

TEST_CASE("overflow tries both places, keeps to the faster, and measures the other again after a while") {
  using Where = OverflowChoice::Destination;
  for (const Where faster : {Where::kPeers, Where::kStore}) {
    OverflowChoice choice;
    int slow_choices = 0;
    for (Instant now(1h); now < Instant(1h + 25min); now += 1s) {
      const Where place = choice.choose(now);
      slow_choices += place == faster ? 0 : 1;
      choice.note(place, 16 << 20, place == faster ? 20ms : 90ms, now);
    }
    CHECK(slow_choices == 3);
  }
}

}  // namespace cistern::fs
