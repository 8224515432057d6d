#include "daemon/report/timeline.hpp"

#include "test/catch.hpp"
#include "transport/base/time_histogram.hpp"

namespace cistern::daemon {

TEST_CASE("a timeline covers a week evenly, in a bounded number of samples") {
  constexpr double kWeek = 7 * 86'400;
  Timeline timeline;
  for (Duration now{}; in_seconds(now) < kWeek; now += timeline.interval()) {
    timeline.add({in_seconds(now)});
    REQUIRE(timeline.samples().size() <= Timeline::kMaxSamples);
  }
  const auto& samples = timeline.samples();
  CHECK(samples.front().at == 0);
  CHECK(samples.back().at > 0.99 * kWeek);
  for (size_t index = 1; index < samples.size(); ++index)
    CHECK(samples[index].at - samples[index - 1].at == in_seconds(timeline.interval()));
}

TEST_CASE("a time is counted in the first bucket whose bound it does not exceed") {
  for (const Duration time : std::initializer_list<Duration>{0ns, 1us, 3us, 1024us, 1025us, 700ms, 24h}) {
    TimeHistogram histogram;
    histogram.note(time);
    size_t bucket = 0;
    while (bucket + 1 < TimeHistogram::kBuckets &&
           TimeHistogram::upper_bound(bucket) < in_seconds(time) - 1e-12)
      ++bucket;
    CAPTURE(time.count());
    CHECK(histogram.count(bucket) == 1);
    CHECK(histogram.sum() == time);
  }
}

}  // namespace cistern::daemon
