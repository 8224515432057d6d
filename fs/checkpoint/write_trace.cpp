#include "fs/checkpoint/write_trace.hpp"

#include <algorithm>

namespace cistern::fs {
namespace {

constexpr Duration kGrain = 20ms;

}  // namespace

void WriteTrace::Span::absorb(const Span& later) {
  began = std::min(began, later.began);
  ended = later.ended;
  bytes += later.bytes;
}

void WriteTrace::note(Instant began, Instant ended, uint64_t bytes) {
  const Span span{std::min(began, ended - 1us), ended, bytes};
  const auto grain = [](Instant moment) { return moment.time_since_epoch() / kGrain; };
  if (!spans_.empty() && grain(spans_.back().ended) == grain(ended) &&
      std::chrono::abs(spans_.back().began - span.began) < kGrain + (ended - span.began) / 8)
    return spans_.back().absorb(span);
  if (spans_.size() == kMaxSpans) compact();
  spans_.push_back(span);
}

// Older neighbours join if they lie closer together than most, or have fewer bytes. So a burst's many files
// become one span, and so do the small writes between two bursts.
void WriteTrace::compact() {
  const auto blur = [&](size_t later) {
    const Span& one = spans_[later - 1];
    const Span& other = spans_[later];
    return static_cast<double>(one.bytes + other.bytes) *
           in_seconds(std::chrono::abs(other.began - one.began) + (other.ended - one.ended));
  };
  const size_t old = spans_.size() / 4 * 3;
  std::vector<double> blurs;
  for (size_t later = 1; later < old; later += 2) blurs.push_back(blur(later));
  std::ranges::nth_element(blurs, blurs.begin() + std::ssize(blurs) / 2);
  const double most = blurs[blurs.size() / 2];
  std::vector<Span> kept;
  for (size_t later = 1; later < old; later += 2) {
    kept.push_back(spans_[later - 1]);
    blur(later) <= most ? kept.back().absorb(spans_[later]) : kept.push_back(spans_[later]);
  }
  kept.insert(kept.end(), spans_.begin() + static_cast<ptrdiff_t>(old), spans_.end());
  spans_ = std::move(kept);
}

void WriteTrace::forget_before(Instant moment) {
  std::erase_if(spans_, [&](const Span& span) { return span.ended < moment; });
}

Instant WriteTrace::first() const { return std::ranges::min(spans_, {}, &Span::began).began; }

std::vector<double> WriteTrace::sample(Instant from, Instant to, size_t count) const {
  const auto end = static_cast<double>(count);
  const auto place = [&](Instant moment) { return end * in_seconds(moment - from) / in_seconds(to - from); };
  std::vector<double> samples(count + 1);
  // How the density changes at the start of each sample, so that a long span costs no more than a short one.
  std::vector<double> steps(count + 2);
  const auto add_from = [&](double start, double density) {
    start = std::clamp(start, 0.0, end);
    const auto index = static_cast<size_t>(start);
    samples[index] += density * (static_cast<double>(index + 1) - start);
    steps[index + 1] += density;
  };
  for (const Span& span : spans_) {
    if (span.ended <= from || span.began >= to) continue;
    const double stop = place(span.ended);
    const double start = std::min(place(span.began), stop - 1e-3);
    add_from(start, static_cast<double>(span.bytes) / (stop - start));
    add_from(stop, -static_cast<double>(span.bytes) / (stop - start));
  }
  samples.pop_back();
  double density = 0;
  for (size_t index = 0; index < count; ++index) samples[index] += density += steps[index];
  return samples;
}

}  // namespace cistern::fs
