#include "fs/cache/policy/source_selector.hpp"

#include <algorithm>
#include <span>

namespace cistern::fs {
namespace {

constexpr uint64_t kLargestSmallRead = 512 << 10U;
// Below these, a busy node looks like a slow one.
constexpr Duration kMinGain = 2ms;
constexpr Duration kMinTimeout = 50ms;
// A peer that takes this long may be slower than a store whose figures are missing or old.
constexpr Duration kSuspiciouslySlow = 10ms;
constexpr Duration kStoreFiguresLast = 10s;
// Without any, nothing says that it would be quicker.
constexpr Duration kTimeoutWithoutFigures = 500ms;
// A bulk read may take this many times as long as those limits.
constexpr int kBulkAllowance = 5;
constexpr uint64_t kDiversionsForAProbe = 16;
constexpr uint64_t kBytesForAHedgedOne = 50;

}  // namespace

void Latency::note(Duration time, Instant now) {
  latest_.at(samples_++ % latest_.size()) = time;
  last_noted_ = now;
  auto copy = latest_;
  const auto sorted = std::span(copy).first(std::min<size_t>(samples_, copy.size()));
  std::ranges::sort(sorted);
  median_ = sorted[sorted.size() / 2];
  spread_ = sorted[sorted.size() * 3 / 4] - sorted[sorted.size() / 4];
}

Latency& SourceSelector::figure_for(Figures& figures, uint64_t bytes) {
  return bytes <= kLargestSmallRead ? figures.small : figures.bulk;
}

void SourceSelector::note_time(std::optional<Rank> peer, uint64_t bytes, Duration time, Instant now) {
  figure_for(peer ? peers_[*peer] : store_, bytes).note(time, now);
}

bool SourceSelector::prefers_store(const Latency& peer, const Latency& store) const {
  if (mode_ != ReadSource::kAuto) return mode_ == ReadSource::kBacking;
  return peer.is_known() && store.is_known() && peer.median() > store.median() &&
         peer.cost() > store.cost() * 5 / 4 + kMinGain;
}

SourceSelector::Verdict SourceSelector::choose(Rank peer, uint64_t bytes, Instant now) {
  if (mode_ != ReadSource::kAuto) return {mode_ == ReadSource::kBacking};
  const Latency& own = figure_for(peers_[peer], bytes);
  const Latency& store = figure_for(store_, bytes);
  const int allowance = bytes <= kLargestSmallRead ? 1 : kBulkAllowance;
  const auto hedge_after = [&](const Latency& first, const Latency& second) {
    return std::max({allowance * kMinTimeout, 2 * first.median() + 4 * first.spread(),
                     second.samples() > 0 ? second.cost() : kTimeoutWithoutFigures});
  };
  if (prefers_store(own, store))
    return {true, ++diversions_ % kDiversionsForAProbe == 0 ? 0s : hedge_after(store, own)};
  const bool doubts_store = !store.is_known() || now - store.last_noted() > kStoreFiguresLast;
  // A job that has inherited all its data should not be sent to the store by a busy peer.
  const Duration slow = allowance * (store.samples() > 0 ? kSuspiciouslySlow : kMinTimeout);
  if (doubts_store && own.is_known() && own.median() > slow) return {false, 0s};
  return {false, hedge_after(own, store)};
}

bool SourceSelector::take_hedge(uint64_t bytes) {
  if ((hedged_bytes_ + bytes) * kBytesForAHedgedOne > fetched_bytes_) return false;
  hedged_bytes_ += bytes;
  return true;
}

}  // namespace cistern::fs
