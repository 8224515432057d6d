#include "test/simulation/stories/story.hpp"

#include <spdlog/spdlog.h>

namespace cistern::simulation {

Task<> Story::break_order() {
  for (;; co_await world_.loop.sleep(50ms)) {
    const Machine* const sequencer = world_.sequencer();
    if (sequencer == nullptr) continue;
    // As if they were still open.
    auto& pending = const_cast<Records&>(sequencer->node().metadata.journal.pending());
    for (Record record : pending.all()) {
      if (record.entry().name() != "shard1") continue;
      record.set_confirmed(false);
      record.set_flushed(false);
      pending.put(record);
    }
  }
}

Task<> Story::mend() {
  calm_ = true;
  spdlog::info("all is mended");
  world_.network.lost = world_.network.late = world_.network.repeated = world_.store_failures = 0;
  world_.store_full_until = {};
  const auto is_whole = [&] {
    return leaving_ == 0 && world_.network.cut.empty() &&
           std::ranges::all_of(world_.machines, &Machine::is_well) && world_.sequencer() != nullptr;
  };
  // A verdict that was on its way may still exclude one of them.
  for (int quiet = 0; quiet < 3; quiet = is_whole() ? quiet + 1 : 0) {
    for (Machine& machine : world_.machines) machine.cancel_faults();
    co_await world_.loop.sleep(World::kPeerTimeout / 2);
  }
}

Task<> Story::drain() {
  Machine& machine = world_.machine(world_.dice.below(world_.nodes));
  Outcome outcome = co_await machine.drain(JobSession::Scope::kWholeJob);
  const bool has_losses = outcome.status == kDataRemains && outcome.message.contains("no intact copy");
  if (has_losses && world_.may_have_lost) {
    ++counts["give-ups"];
    const Picture before = world_.store.picture();
    world_.check(world_.oracle.audit_end(before, false, synced_is_safe_ && !has_wiped_));
    world_.oracle.expect_no_prefix();
    outcome = co_await machine.drain(JobSession::Scope::kGivingUp);
    const Picture after = world_.store.picture();
    if (!std::ranges::includes(after, before))
      world_.check(fail(EIO, "giving up has changed what was on the store"));
    // The job goes on from what the store has.
    world_.oracle.expect(after);
    world_.may_have_lost = false;
  } else {
    world_.check(world_.oracle.audit_end(world_.store.picture(), !world_.may_have_lost, synced_is_safe_));
  }
  if (outcome.status != kDone) world_.verdict = fail(EIO, "the drain has failed: {}", outcome.message);
}

Task<> Story::tell() {
  while (!std::ranges::all_of(world_.machines, &Machine::is_well)) co_await world_.loop.sleep(10ms);
  world_.loop.spawn([this] { return sabotage_ ? break_order() : inflict_faults(); });
  co_await workload_.run();
  co_await world_.loop.sleep(world_.dice.between(0s, 5s));

  co_await mend();
  co_await drain();
  for (Machine& machine : world_.machines) {
    if (!world_.may_have_lost) co_await workload_.verify(machine, SIZE_MAX);
  }
  const Picture drained = world_.store.picture();
  counts["epochs"] += world_.epoch.number();
  co_await world_.end_job();
  // The journal may have lost the record of an upload.
  if (!has_cut_power_) world_.check(world_.check_for_hidden_files());
  if (world_.store.picture() != drained) world_.check(fail(EIO, "the store has changed after the drain"));
  counts["changes on the store"] += world_.changes;
}

}  // namespace cistern::simulation
