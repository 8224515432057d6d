#include "fs/checkpoint/period_detector.hpp"

#include <cmath>
#include <map>
#include <random>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

// A made-up job, in seconds. Its bursts have a gigabyte each.
class Signals {
 public:
  explicit Signals(uint64_t seed) : random_(seed) {}

  double between(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }

  // Each is up to a tenth of the period early or late: against a clock, or against the one before.
  void add_bursts(double period, double share, double from, double to, bool drifts) {
    double due = from;
    while (due < to) {
      const double start = due + period * between(-0.1, 0.1);
      add_burst(start, share * period);
      due = (drifts ? start : due) + period;
    }
  }

  void add_burst(double start, double length) {
    bursts_.emplace_back(start, start + length * between(0.9, 1.1));
    bandwidth_ = kBurstBytes / length;
  }

  // Samples the time from `from` to `to`, with noise of up to `noise` of the bursts' bandwidth all along.
  void play(PeriodDetector& period_detector, double from, double to, double step, double noise) {
    for (int index = 0; from + index * step < to; ++index) {
      const double begin = from + index * step;
      double bytes = step * bandwidth_ * between(0, noise);
      for (const auto& [start, end] : bursts_)
        bytes +=
            kBurstBytes * std::max(0.0, std::min(end, begin + step) - std::max(start, begin)) / (end - start);
      if (bytes >= 1) period_detector.note_write(at(begin), at(begin + step), static_cast<uint64_t>(bytes));
    }
    period_detector.analyse();
  }

  static Instant at(double seconds) { return Instant(1000h + to_duration(seconds)); }

  [[nodiscard]] double last_end() const { return bursts_.back().second; }

 private:
  static constexpr double kBurstBytes = 1e9;

  std::mt19937_64 random_;
  std::vector<std::pair<double, double>> bursts_;
  double bandwidth_ = 0;
};

bool is_near(const std::optional<PeriodEstimate>& estimate, double period, double tolerance = 0.05) {
  return estimate && std::abs(estimate->period / 1.0s - period) <= tolerance * period;
}

constexpr int kSignals = 400;

}  // namespace

TEST_CASE("the period of jittery, noisy bursts is found within 5% in 95% of windows that end anywhere") {
  int found = 0;
  for (int seed = 0; seed < kSignals; ++seed) {
    Signals signals(seed);
    const double period = std::exp(signals.between(std::log(10), std::log(7200)));
    const double window = period * signals.between(4, 20);
    signals.add_bursts(period, signals.between(0.02, 0.5), -period * signals.between(1, 2), window + period,
                       seed % 2 == 0);
    PeriodDetector period_detector;
    signals.play(period_detector, 0, window, period / 100, signals.between(0, 0.1));
    found += is_near(period_detector.estimate(Signals::at(window)), period) ? 1 : 0;
  }
  CAPTURE(found, kSignals);
  CHECK(found >= kSignals * 95 / 100);
}

TEST_CASE("at most 5% of aperiodic signals are called periodic") {
  std::map<std::string, int> called;
  for (int seed = 0; seed < kSignals; ++seed) {
    for (const std::string kind : {"random bursts", "noise alone"}) {
      Signals signals(seed);
      const double window = 100 * signals.between(4, 20);
      const double length = signals.between(2, 30);
      signals.add_burst(-100, length);
      while (kind == "random bursts" && signals.last_end() < window)
        signals.add_burst(signals.last_end() - (100 - length) * std::log(signals.between(1e-9, 1)), length);
      PeriodDetector period_detector;
      signals.play(period_detector, 0, window, 1, signals.between(0.01, 0.1));
      called[kind] += period_detector.estimate(Signals::at(window)) ? 1 : 0;
    }
  }
  for (const auto& item : called) {
    CAPTURE(item.first, item.second, kSignals);
    CHECK(item.second <= kSignals * 5 / 100);
  }
}

TEST_CASE("a changed period is followed within four bursts") {
  constexpr int kJobs = 100;
  int followed = 0;
  for (int seed = 0; seed < kJobs; ++seed) {
    Signals signals(seed);
    const double after = 100 * std::array{0.25, 0.5, 0.7, 1.5, 2.0, 4.0}.at(seed % 6);
    const double length = std::min(100.0, after) * signals.between(0.02, 0.4);
    signals.add_bursts(100, length / 100, 0, 1250, false);
    signals.add_bursts(after, length / after, 1200 + after, 1200 + 4.5 * after, false);
    PeriodDetector period_detector;
    signals.play(period_detector, -20, 1200, 0.5, 0.02);
    REQUIRE(is_near(period_detector.estimate(Signals::at(1200)), 100));
    signals.play(period_detector, 1200, signals.last_end() + 1, 0.5, 0.02);
    followed += is_near(period_detector.estimate(Signals::at(signals.last_end())), after, 0.1) ? 1 : 0;
  }
  CAPTURE(followed, kJobs);
  CHECK(followed >= kJobs * 95 / 100);
}

TEST_CASE("small files written every second hide no period for a week, and have none themselves") {
  PeriodDetector with_checkpoints;
  PeriodDetector without;
  constexpr int kWeek = 7 * 86'400;
  for (int second = 0; second <= kWeek; second += second < 20'000 ? 1 : 20) {
    for (PeriodDetector* period_detector : {&with_checkpoints, &without})
      period_detector->note_write(Signals::at(second - 0.001), Signals::at(second), 3000);
    if (second % 1800 != 0) continue;
    for (int shard = 1; shard <= 64; ++shard)
      with_checkpoints.note_write(Signals::at(second), Signals::at(second + shard / 100.0), 100'000'000);
    with_checkpoints.analyse();
    without.analyse();
    CAPTURE(second);
    REQUIRE(is_near(with_checkpoints.estimate(Signals::at(second)), 1800) == (second >= 3 * 1800));
    REQUIRE(!without.estimate(Signals::at(second)));
  }
}

TEST_CASE("a short period is still found after a week, and after a far larger write") {
  PeriodDetector period_detector;
  period_detector.note_write(Signals::at(0), Signals::at(600), 1'000'000'000'000);
  for (int burst = 1; burst <= 20'000; ++burst) {
    const double start = 600 + 30.0 * burst;
    period_detector.note_write(Signals::at(start), Signals::at(start + 1), 100'000'000);
    if (burst != 5 && burst % 499 != 0) continue;
    period_detector.analyse();
    CAPTURE(burst);
    REQUIRE(is_near(period_detector.estimate(Signals::at(start + 1)), 30));
  }
}

TEST_CASE("frequent bursts of a megabyte do not hide rare ones of a gigabyte") {
  PeriodDetector period_detector;
  for (int second = 10; second <= 4 * 1800; second += 10) {
    period_detector.note_write(Signals::at(second), Signals::at(second + 0.5),
                               second % 1800 == 0 ? 1'000'000'000 : 1'000'000);
    if (second % 300 == 0) period_detector.analyse();
  }
  CHECK(is_near(period_detector.estimate(Signals::at(7201)), 1800));
}

TEST_CASE("a period survives one burst out of turn, and ends once two have stayed away") {
  PeriodDetector period_detector;
  for (const double start : {0.0, 60.0, 120.0, 180.0, 240.0, 300.0, 360.0, 385.0, 420.0, 480.0})
    period_detector.note_write(Signals::at(start), Signals::at(start + 2), 1'000'000'000);
  period_detector.analyse();
  const auto estimate = period_detector.estimate(Signals::at(490));
  REQUIRE(is_near(estimate, 60));
  CHECK(std::abs((estimate->next() - Signals::at(540)) / 1.0s) < 2);
  CHECK(!period_detector.estimate(Signals::at(700)));
}

TEST_CASE("a trace keeps every byte in bounded memory") {
  WriteTrace trace;
  for (int second = 0; second < 100'000; ++second)
    trace.note(Signals::at(second), Signals::at(second + 0.5), 1000);
  CHECK(trace.size() <= WriteTrace::kMaxSpans);
  const auto halves = trace.sample(trace.first(), trace.last(), 2);
  CHECK(std::abs(halves[0] + halves[1] - 1e8) < 1);
  CHECK(std::abs(halves[0] - halves[1]) < 1e6);
}

}  // namespace cistern::fs
