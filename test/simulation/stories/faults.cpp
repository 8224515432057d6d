#include <spdlog/spdlog.h>

#include "test/simulation/fakes/local_disk.hpp"
#include "test/simulation/stories/story.hpp"

namespace cistern::simulation {

Duration Story::any_pause() {
  return world_.dice.between(1ms, world_.dice.one_in(2) ? World::kPeerTimeout / 2 : 3 * World::kPeerTimeout);
}

// Whether any one node could go, with all that it holds.
bool Story::is_all_copied() {
  const Machine* const sequencer = world_.sequencer();
  return sequencer != nullptr && world_.epoch.has_follower() &&
         world_.epoch.members_size() == static_cast<int>(world_.nodes) && leaving_ == 0 &&
         world_.damaged.empty() && std::ranges::all_of(world_.machines, &Machine::is_well) &&
         sequencer->node().sequencer.current()->replicas.is_complete() &&
         sequencer->node().sequencer.current()->replicas.unprotected_bytes().empty();
}

void Story::destroy(Machine& victim, Machine::End how) {
  const bool is_harmless = is_all_copied() && !workload_.is_writing_on(victim.rank);
  // The last journal is never wiped, nor one that a claim under way may make the last.
  const bool has_spare_journal = world_.epoch.has_follower() && leaving_ == 0 &&
                                 std::ranges::all_of(world_.machines, &Machine::is_well) &&
                                 world_.sequencer() != nullptr && world_.network.cut.empty();
  if (how == Machine::End::kWiped && !has_spare_journal) return;
  ++counts[fmt::format("{} {}", how == Machine::End::kWiped ? "wipes" : "power cuts",
                       is_harmless ? "with copies" : "without")];
  if (!is_harmless) {
    world_.may_have_lost = calm_ = true;
    synced_is_safe_ = synced_is_safe_ && how != Machine::End::kWiped && world_.damaged.empty();
    workload_.halt();
  }
  has_wiped_ = has_wiped_ || how == Machine::End::kWiped;
  has_cut_power_ = has_cut_power_ || how == Machine::End::kPowerCut;
  victim.end(how, any_pause());
  // A second fault could find the other journal alone.
  next_fault_ = Clock::now() + 5 * World::kPeerTimeout;
}

void Story::cut_links(std::set<std::pair<size_t, size_t>> links) {
  if (!world_.network.cut.empty()) return;
  ++counts["partitions"];
  for (const auto& [one, other] : links) spdlog::info("the link from {} to {} is cut", one, other);
  world_.network.cut = std::move(links);
  world_.loop.spawn([this]() -> Task<> {
    co_await world_.loop.sleep(any_pause());
    spdlog::info("all links are back");
    world_.network.cut.clear();
  });
}

void Story::inflict_one() {
  Dice& dice = world_.dice;
  Machine& victim = world_.machine(dice.one_in(3) ? world_.epoch.sequencer() : dice.below(world_.nodes));
  const uint64_t kind = dice.below(24);
  if (kind < 3) {
    ++counts["kills"];
    victim.end(Machine::End::kKilled, any_pause());
  } else if (kind < 8) {
    ++counts["kills between calls on the store"];
    victim.end_after_changes(1 + dice.below(12));
  } else if (kind < 11) {
    ++counts["stops"];
    spdlog::info("rank {} is stopped", victim.rank);
    victim.stop_for(any_pause());
  } else if (kind < 14) {
    std::set<std::pair<size_t, size_t>> links;
    for (size_t other = 0; other < world_.nodes; ++other) {
      if (other != victim.rank && (kind < 13 || dice.one_in(2)))
        links.insert(std::minmax<size_t>({victim.rank, other}));
    }
    cut_links(std::move(links));
  } else if (kind < 18) {
    if (is_all_copied() || dice.one_in(4))
      destroy(victim, kind < 17 ? Machine::End::kWiped : Machine::End::kPowerCut);
  } else if (kind == 18 && dice.one_in(2)) {
    destroy(victim, Machine::End::kPowerCut);
    world_.may_have_lost = calm_ = true;
    workload_.halt();
    synced_is_safe_ = synced_is_safe_ && world_.damaged.empty();
    for (Machine& machine : world_.machines) machine.end(Machine::End::kPowerCut, any_pause());
  } else if (kind == 19) {
    ++counts["full stores"];
    spdlog::info("the store is full");
    world_.store_full_until = Clock::now() + any_pause();
  } else if (kind == 20 && is_all_copied() && !workload_.is_writing_on(victim.rank)) {
    ++counts["damaged buffers"];
    spdlog::info("the buffer of rank {} is damaged", victim.rank);
    world_.damaged.insert(victim.rank);
    damage_blobs(victim.cache(), dice);
  } else if (kind == 21 && victim.is_well() && world_.epoch.members_size() > 1 &&
             world_.epoch.lost().empty() && leaving_ == 0 && !workload_.is_writing_on(victim.rank)) {
    ++counts["departures"];
    ++leaving_;
    world_.loop.spawn([this, &victim]() -> Task<> {
      spdlog::info("rank {} leaves", victim.rank);
      co_await victim.leave(any_pause());
      --leaving_;
    });
  }
}

Task<> Story::inflict_faults() {
  Dice& dice = world_.dice;
  const auto rate = [&] { return dice.pick(std::array<uint64_t, 4>{0, 20, 100, 500}); };
  world_.network.lost = rate();
  world_.network.late = rate();
  world_.network.repeated = rate();
  world_.store_failures = dice.pick(std::array<uint64_t, 4>{0, 0, 50, 300});
  const Duration spacing = dice.pick(std::array<Duration, 3>{1s, 3s, 8s});
  // Most calls take milliseconds, so a fault that waited for the clock would seldom meet one.
  for (int faults = 0; faults < 12 && !calm_;) {
    const bool during_call = co_await world_.changed.wait(dice.between(1ms, spacing));
    if (during_call && !dice.one_in(12)) continue;
    co_await world_.loop.sleep(dice.between(0ms, 4ms));
    if (calm_ || Clock::now() < next_fault_) continue;
    inflict_one();
    ++faults;
  }
}

}  // namespace cistern::simulation
