#include "fs/drain/pacing/checkpoint_preparer.hpp"

namespace cistern::fs {
namespace {

// A burst may come this much of the period early or late.
constexpr int kLeewayDivisor = 5;
constexpr Duration kLongestLull = 200ms;
// Room that is made sooner is filled again by reads.
constexpr Duration kLongestLead = 5s;

}  // namespace

CheckpointPreparer::CheckpointPreparer(Cluster& cluster, Buffer& buffer, BlockingPool& disk)
    : cluster_(cluster), buffer_(buffer), disk_(disk) {
  cluster.rpc().serve(this, &CheckpointPreparer::on_forecast);
}

// The forecast alone is too vague, and writes alone may be a log's.
bool CheckpointPreparer::is_bursting() const {
  const Instant now = Clock::now();
  const Duration leeway = period_ / kLeewayDivisor;
  return now > begins_ - leeway && now < begins_ + stall_ + leeway &&
         now - buffer_.activity().last_write() < kLongestLull;
}

Task<> CheckpointPreparer::await_calm() {
  while (is_bursting()) co_await cluster_.loop().sleep(kLongestLull / 4);
}

Async<> CheckpointPreparer::on_forecast(const Forecast& forecast) {
  period_ = forecast.period() * 1ns;
  stall_ = forecast.stall() * 1ns;
  begins_ = Clock::now() + forecast.begins_in() * 1ns;
  cluster_.loop().spawn(
      [this, bytes = forecast.bytes(), begins = begins_] { return make_room(bytes, begins); });
  co_return Result<>{};
}

// Evicts what the writes would have to, so that they don't wait for that.
Task<> CheckpointPreparer::make_room(uint64_t bytes, Instant begins) {
  const BlobDisks& disks = buffer_.disks();
  const auto is_ahead = [&] { return begins == begins_ && Clock::now() < begins; };
  const auto undrained = [&] { return buffer_.undrained_bytes() + buffer_.partner_bytes(); };
  AwaitDrain request;
  request.set_urgency(AwaitDrain::FOR_SPACE);
  request.set_origin(raw(cluster_.self()));
  while (is_ahead() && undrained() + bytes > disks.capacity()) {
    const auto state = co_await cluster_.call_sequencer<DrainStatus>(request);
    if (!state || state->pending_bytes() == 0) break;
    if (state->done() || !state->error().empty()) co_await cluster_.loop().sleep(500ms);
  }
  co_await cluster_.loop().sleep(begins - std::min(period_ / kLeewayDivisor, stall_ + kLongestLead) -
                                 Clock::now());
  // What is undrained by then is the burst itself, come early, or will make room by draining.
  const auto wanted = [&] {
    const uint64_t needed = std::min(bytes, disks.capacity());
    return (needed - std::min(needed, undrained())) / disks.for_new().size();
  };
  for (uint64_t made = 0; is_ahead();) {
    if (const uint64_t share = wanted(); share > made) {
      made = share;
      co_await disk_.run([&] {
        for (LocalDisk* const disk : disks.for_new()) disk->make_room(wanted);
      });
    }
    co_await cluster_.loop().sleep(kLongestLull);
  }
}

}  // namespace cistern::fs
