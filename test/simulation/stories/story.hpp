#pragma once

#include "test/simulation/stories/workload.hpp"

namespace cistern::simulation {

// One run: faults befall the workload, then all is mended, and the job must drain and end.
class Story {
 public:
  // With `sabotage`, the sequencer lets later records overtake some shards.
  Story(World& world, bool sabotage) : world_(world), workload_(world), sabotage_(sabotage) {}

  Task<> tell();

  // How often each thing has happened.
  std::map<std::string, uint64_t> counts;

 private:
  // faults.cpp
  Task<> inflict_faults();
  void inflict_one();
  void destroy(Machine& victim, Machine::End how);
  void cut_links(std::set<std::pair<size_t, size_t>> links);
  [[nodiscard]] bool is_all_copied();
  Duration any_pause();

  // story.cpp
  Task<> break_order();
  Task<> mend();
  Task<> drain();

  World& world_;
  Workload workload_;
  const bool sabotage_;
  bool calm_ = false;
  size_t leaving_ = 0;
  Instant next_fault_;
  // Only what had not been synced may have gone.
  bool synced_is_safe_ = true;
  // That may have taken the one copy that was synced.
  bool has_wiped_ = false;
  bool has_cut_power_ = false;
};

}  // namespace cistern::simulation
