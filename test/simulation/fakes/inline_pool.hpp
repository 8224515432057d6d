#pragma once

#include <vector>

#include "test/simulation/fakes/dice.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::simulation {

// Makes each call on the loop itself, and then lets a random time pass.
class InlinePool final : public BlockingPool {
 public:
  InlinePool(Loop& loop, Dice& dice) : loop_(loop), dice_(dice) {}

  void post(std::move_only_function<void()> work) override { work(); }
  Result<> call_loop(std::move_only_function<Task<>()> task) override {
    tasks_.push_back(std::move(task));
    return {};
  }
  [[nodiscard]] Duration longest_wait() const override { return {}; }
  void join() override {}

 private:
  Task<> run_erased(std::move_only_function<void()> work, Kind /*kind*/) override {
    work();
    auto tasks = std::exchange(tasks_, {});
    co_await loop_.sleep(dice_.between(10us, dice_.one_in(100) ? 50ms : 2ms));
    for (auto& task : tasks) co_await task();
  }

  Loop& loop_;
  Dice& dice_;
  std::vector<std::move_only_function<Task<>()>> tasks_;
};

}  // namespace cistern::simulation
