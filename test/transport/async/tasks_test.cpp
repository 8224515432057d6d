#include "test/catch.hpp"
#include "transport/async/single_flight.hpp"
#include "transport/async/task_group.hpp"

namespace cistern {
namespace {

TEST_CASE("work is done once for all who ask meanwhile, and again for whoever asks later") {
  Loop loop;
  SingleFlight<int, int> flights(loop);
  TaskGroup askers(loop);
  int runs = 0;
  std::vector<int> answers;
  const auto work = [&]() -> Task<int> {
    co_await loop.sleep(1ms);
    co_return ++runs;
  };
  const auto ask = [&]() -> Task<> {
    const int answer = co_await flights.run(7, work);
    answers.push_back(answer);
  };
  for (int asker = 0; asker < 3; ++asker) askers.spawn(ask);
  loop.spawn([&]() -> Task<> {
    co_await askers.join();
    co_await ask();
    loop.stop();
  });
  loop.run();
  CHECK(answers == std::vector{1, 1, 1, 2});
  loop.abandon();
}

TEST_CASE("a group is joined only once a coroutine from outside has left it") {
  Loop loop;
  TaskGroup group(loop);
  TaskGroup::Guard guard = group.enter();
  loop.spawn([&]() -> Task<> {
    co_await group.join();
    loop.stop();
  });
  loop.spawn([&]() -> Task<> {
    co_await loop.sleep(1ms);
    guard.reset();
  });
  loop.run();
  CHECK(!guard);
  loop.abandon();
}

}  // namespace
}  // namespace cistern
