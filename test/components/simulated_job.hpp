#pragma once

#include "test/scratch_folder.hpp"
#include "test/simulation/world/calls.hpp"
#include "test/simulation/world/world.hpp"

namespace cistern::simulation {

// Real nodes on the simulation's fakes, with no faults but those that a test makes. Each call runs the world
// until it is done, so a test reads from top to bottom. Rank 0 starts as the sequencer, and 1 as its
// follower.
class SimulatedJob {
 public:
  explicit SimulatedJob(uint32_t nodes, uint64_t seed = 1);

  Result<> on(uint32_t rank, std::function<Async<>(Node&)> work);
  // At the same time, with one result for each rank.
  std::vector<Result<>> on_all(std::function<Async<>(Node&)> work);
  Result<> write(uint32_t rank, const std::string& path, const std::string& bytes);
  Result<std::string> read(uint32_t rank, const std::string& path);
  Result<> mkdir(uint32_t rank, const std::string& path);
  Result<> remove(uint32_t rank, const std::string& path);
  // As `cistern drain` does.
  bool drain(uint32_t rank);

  void wait(Duration time);
  // Whether it came true within five minutes.
  bool wait_until(const std::function<bool()>& condition);
  // Once the epoch has that many members, all well.
  bool wait_for_members(uint32_t count);
  // It never comes back.
  void lose(uint32_t rank) { world.machine(rank).end(Machine::End::kWiped, kNoDeadline); }
  void fill_store() { world.store_full_until = Instant::max(); }
  void free_store() { world.store_full_until = {}; }

  Node& node(uint32_t rank) { return world.machine(rank).node(); }
  SequencerParts& sequencer() { return *world.sequencer()->node().sequencer.current(); }
  // A file's bytes on the store.
  [[nodiscard]] std::optional<std::string> stored(const std::string& path) const;

 private:
  void run(std::function<Task<>()> step);

  ScratchFolder scratch_;

 public:
  World world;
  // What the store has shown after each change to it, without the hidden names.
  std::vector<Picture> history;
};

}  // namespace cistern::simulation
