#pragma once

#include "test/simulation/world/world.hpp"

namespace cistern::simulation {

// The life of a large job, all of whose nodes act at once. It prints what each phase costs them.
class Crowd {
 public:
  explicit Crowd(World& world);

  Task<> tell();

 private:
  Task<> measure(std::string_view phase, std::function<Task<>()> work);
  Task<> on_all(std::function<Async<>(Machine&)> work);
  Task<> await_members(uint32_t count);
  Task<> read();
  Task<> save();
  Task<> drain();
  Task<> leave();
  [[nodiscard]] Result<> audit(const std::string& changed) const;

  World& world_;
};

}  // namespace cistern::simulation
