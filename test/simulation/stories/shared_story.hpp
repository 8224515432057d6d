#pragma once

#include "test/simulation/world/plain_user.hpp"
#include "test/simulation/world/world.hpp"

namespace cistern::simulation {

// One run on a store that the job shares. Several of its programs work at once, with links, locks and
// appends, under a quota that holds only one checkpoint, while someone else writes there too. Every call is
// also made on a bare store, and both must answer and end alike.
class SharedStory {
 public:
  explicit SharedStory(World& world);

  Task<> tell();

  // How often each thing has happened.
  std::map<std::string, uint64_t> counts;

 private:
  using Call = std::function<Async<>(Node&)>;
  using PlainCall = std::function<Result<>(const PlainUser&)>;

  Machine& any_machine() { return world_.machine(world_.dice.below(world_.nodes)); }
  // Often within a burst, and now and then past the next check.
  Task<> pause(Duration least = {});
  std::string any_bytes();
  Task<> perform(std::string what, Call call, PlainCall on_bare_store);
  Task<> write(std::string path, std::string bytes);
  Task<> rename(std::string from, std::string to);
  Task<> remove(std::string path);
  Task<> make(std::string directory);
  Task<> append(std::string path, std::string bytes);
  void act_outside(const std::string& what, const PlainCall& call);

  // The programs.
  Task<> rotate_checkpoints();
  Task<> shuffle(std::string directory);
  Task<> count_under_lock();
  Task<> compete_for_names();
  Task<> read_through_changes(std::string path, std::string bytes);

  [[nodiscard]] Result<> audit_checkpoints() const;
  Task<> compare_mounts();

  World& world_;
  MemoryStore bare_store_{true};
  PlainUser bare_{bare_store_};
  PlainUser outsider_;
  uint64_t counter_ = 0;
  bool is_locked_ = false;
};

}  // namespace cistern::simulation
