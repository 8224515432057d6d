#pragma once

#include "test/simulation/world/world.hpp"

namespace cistern::simulation {

// A job that saves and rotates checkpoints, shuffles other files about, and reads. It makes one call at a
// time, each on any node, as ranks do between barriers. When a call fails, its node is restarted and the call
// is made again.
class Workload {
 public:
  explicit Workload(World& world) : world_(world), always_syncs_(world.dice.one_in(3)) {}

  Task<> run();

  // It starts no further call.
  void halt() { halted_ = true; }
  [[nodiscard]] bool is_writing_on(uint32_t rank) const { return writer_ == rank; }

  // Compares some of the files with what the job has written.
  Task<> verify(Machine& machine, size_t files);

 private:
  using Call = std::function<Async<>(Node&)>;

  Task<Machine*> any_machine();
  Task<> recover_from(Machine& machine, const Error& error);
  Task<> change(std::string what, Picture next, Call call, int when_repeated);
  Task<> write(std::string path, std::string bytes, std::optional<uint64_t> offset = {});
  Task<> make(std::string directory);
  Task<> remove(std::string path);
  Task<> rename(std::string from, std::string to);
  Task<> save(int step);
  Task<> shuffle();
  std::string content(const std::string& path);

  World& world_;
  const bool always_syncs_;
  bool halted_ = false;
  std::optional<uint32_t> writer_;
};

}  // namespace cistern::simulation
