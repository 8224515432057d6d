#pragma once

#include "test/simulation/world/world.hpp"

namespace cistern::simulation {

// The life of a large job, all of whose nodes act at once. It prints what each phase costs them.
class Crowd {
 public:
  explicit Crowd(World& world);

  Task<> tell();

 private:
  // Returns how many times as many requests as the median the busiest plain member has had.
  Task<double> measure(std::string_view phase, std::function<Task<>()> work);
  // Fails unless the members share the work.
  Task<> measure_shared(std::string_view phase, std::function<Task<>()> work);
  Task<> on_all(std::function<Async<>(Machine&)> work);
  Task<> await_members(uint32_t count);
  Task<> read(std::string (*path_of)(uint32_t number), uint32_t files);
  Task<> save();
  Task<> drain();
  Task<> leave();
  [[nodiscard]] Result<> audit(const std::string& changed) const;

  World& world_;
};

}  // namespace cistern::simulation
