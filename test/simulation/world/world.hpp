#pragma once

#include <deque>

#include "test/manual_time.hpp"
#include "test/simulation/fakes/databases.hpp"
#include "test/simulation/world/machine.hpp"
#include "test/simulation/world/oracle.hpp"
#include "transport/base/tuning.hpp"

namespace cistern::simulation {

// A cluster, its network and its store, on one thread and in simulated time. There is one at a time.
struct World {
  static constexpr Duration kPeerTimeout = 2s;

  // A `crowd` is that many nodes with the default settings, and no oracle judges the store.
  World(uint64_t seed, std::filesystem::path scratch, std::optional<uint32_t> crowd = {});
  ~World();

  // Returns once `story` has ended, or something has gone wrong.
  Result<> run(std::function<Task<>()> story);

  // All nodes leave.
  Task<> end_job();
  [[nodiscard]] Result<> check_for_hidden_files() const;
  // The first error ends the run.
  void check(const Result<>& result);
  void note_epoch(const Epoch& adopted);
  void note_change(const Member& by, std::string_view call, const std::string& name);
  // For the log.
  void speak_as(std::string_view speaker) const;

  Machine& machine(size_t rank) { return machines.at(rank); }
  [[nodiscard]] bool may_fail_reads(const Machine& reader, const std::string& path);
  // Null unless it is well, and knows the latest epoch.
  Machine* sequencer();

  Dice dice;
  ManualTime time;
  const std::filesystem::path folder;
  const bool is_crowd;
  const uint32_t nodes;
  // The caches have room for only a few files.
  bool cramped;

  Tuning tuning;
  MemoryStore store;
  // One call in so many fails, or is said to have; 0 for none.
  uint64_t store_failures = 0;
  bool fails_only_changes = false;
  Instant store_full_until;
  Oracle oracle;
  // Judges the store after a change to that name.
  std::function<Result<>(const std::string& name)> audit;
  Network network;
  Epoch epoch;
  // Data or records may have gone that had no copy.
  bool may_have_lost = false;
  // The ranks whose buffers have been.
  std::set<uint32_t> damaged;

  // Only a crowd uses them.
  DatabasesInMemory databases;
  Loop loop;
  // A call in some daemon has ended, or a daemon has.
  AsyncCondVar changed{loop};
  std::deque<Machine> machines;

  // Of every change on the store, and its time.
  uint64_t fingerprint = 0;
  uint64_t changes = 0;
  // By the name of the call, such as "rename".
  std::map<std::string, uint64_t> changes_by_call;
  Result<> verdict;
};

}  // namespace cistern::simulation
