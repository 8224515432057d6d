#include "fs/checkpoint/period_detector.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fs/checkpoint/period.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kFewestBursts = 4;
constexpr size_t kMaxBursts = 32;
constexpr size_t kSamplesForBursts = 4096;
constexpr size_t kSamplesForPeriod = 1024;
constexpr Duration kLongestMemory = 7 * 24h;
constexpr Duration kShortestHistory = 500ms;
// Of random bursts, the last few often look periodic.
constexpr double kSureOfAPart = 0.9;
// Periods that differ by less are the same one, with jitter.
constexpr double kChange = 0.12;

// Takes off what goes on all the time, such as logs. Bursts fill at most half of the time.
std::vector<double> without_background(std::vector<double> samples) {
  std::vector<double> sorted = samples;
  const auto usual = sorted.begin() + std::ssize(sorted) / 3;
  std::ranges::nth_element(sorted, usual);
  for (double& sample : samples) sample = std::max(0.0, sample - 4 * *usual - 1);
  return samples;
}

}  // namespace

void PeriodDetector::note_write(Instant began, Instant ended, uint64_t bytes) {
  trace_.note(began, ended, bytes);
  fresh_bytes_ += bytes;
}

std::vector<PeriodDetector::Burst> PeriodDetector::find_bursts(Instant from) const {
  const Duration step = (trace_.last() - from) / int64_t{kSamplesForBursts} + 1ns;
  const auto samples =
      without_background(trace_.sample(from, from + step * int64_t{kSamplesForBursts}, kSamplesForBursts));
  std::vector<Burst> parts;
  for (Instant moment = from; const double bytes : samples) {
    if (bytes > 0 && (parts.empty() || parts.back().ended != moment)) parts.push_back({moment});
    moment += step;
    if (bytes > 0) parts.back() = {parts.back().began, moment, parts.back().bytes + bytes};
  }
  if (parts.size() < kFewestBursts) return {};

  // Measured against the third largest, so that one dataset that is unpacked hides no checkpoint.
  const auto drop_small = [&](double share) {
    std::vector<Burst> largest(3);
    std::ranges::partial_sort_copy(parts, largest, std::greater(), &Burst::bytes, &Burst::bytes);
    std::erase_if(parts,
                  [least = share * largest.back().bytes](const Burst& part) { return part.bytes < least; });
  };
  drop_small(1.0 / 32);
  // A checkpoint's files may come with short pauses between them.
  std::vector<Duration> pauses;
  for (size_t later = 1; later < parts.size(); ++later)
    pauses.push_back(parts[later].began - parts[later - 1].ended);
  std::ranges::sort(pauses, std::greater());
  const Duration shortest = pauses.size() < 3 ? 0s : pauses[2] / 20;
  for (const Burst& part : std::exchange(parts, {})) {
    if (parts.empty() || part.began - parts.back().ended > shortest) parts.push_back({part.began});
    parts.back().ended = part.ended;
    parts.back().bytes += part.bytes;
  }
  drop_small(1.0 / kMaxDwarfing);
  std::erase_if(parts, [](const Burst& burst) { return burst.bytes < kMinBurst; });
  return parts;
}

std::optional<PeriodEstimate> PeriodDetector::estimate_of(std::span<const Burst> bursts) const {
  // With half a pause at each end, the window is a whole number of periods.
  Duration pauses{};
  for (size_t later = 1; later < bursts.size(); ++later)
    pauses += bursts[later].began - bursts[later - 1].ended;
  const Duration margin = pauses / (2 * (std::ssize(bursts) - 1));
  const Instant from = bursts.front().began - margin;
  const Instant to = bursts.back().ended + margin;
  auto samples = without_background(trace_.sample(from, to, kSamplesForPeriod));
  const Duration step = (to - from) / int64_t{kSamplesForPeriod};
  std::fill_n(samples.begin(), std::max<int64_t>(0, margin / step - 1), 0);
  const auto found = find_period(samples);
  if (!found) return std::nullopt;
  std::vector by_size(bursts.begin(), bursts.end());
  const auto usual = by_size.begin() + std::ssize(by_size) / 2;
  std::ranges::nth_element(by_size, usual, {}, &Burst::bytes);
  return PeriodEstimate{std::chrono::round<Duration>(step * found->period), found->confidence,
                        bursts.back().began, static_cast<uint64_t>(usual->bytes)};
}

// The most bursts that agree with the last few give the most exact period.
std::optional<PeriodEstimate> PeriodDetector::latest_estimate(std::span<const Burst> bursts) const {
  std::optional<PeriodEstimate> estimate;
  for (size_t count = kFewestBursts;
       bursts.size() >= kFewestBursts && count < 2 * std::min(bursts.size(), kMaxBursts); count *= 2) {
    const auto found = estimate_of(bursts.last(std::min(count, bursts.size())));
    const double least = has_had_estimate_ || bursts.size() <= count ? 0 : kSureOfAPart;
    if (!found || found->confidence < least) continue;
    if (estimate && std::chrono::abs(found->period - estimate->period) > kChange * estimate->period) break;
    estimate = found;
  }
  return estimate;
}

void PeriodDetector::analyse() {
  if (fresh_bytes_ < kMinBurst) return;
  fresh_bytes_ = 0;
  const Instant now = trace_.last();
  trace_.forget_before(now - kLongestMemory);
  estimate_.reset();
  // A long history is too coarse for a short period, and its bursts may have dwarfed the present ones.
  for (Duration history = now - trace_.first(); !estimate(now) && history > kShortestHistory; history /= 8) {
    const std::vector<Burst> bursts = find_bursts(now - history);

    const auto latest = std::span(bursts).last(std::min(bursts.size(), kMaxBursts));
    // Again, more finely, if those fill only a little of it.
    const bool is_coarse = latest.size() == kMaxBursts && now - latest.front().began < history / 8;
    if (!is_coarse) estimate_ = latest_estimate(bursts);
  }
  has_had_estimate_ = has_had_estimate_ || estimate(now);
}

std::optional<PeriodEstimate> PeriodDetector::estimate(Instant now) const {
  return estimate_ && now < estimate_->last + estimate_->period * 7 / 2 ? estimate_ : std::nullopt;
}

}  // namespace cistern::fs
