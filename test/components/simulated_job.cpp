#include "test/components/simulated_job.hpp"

#include <spdlog/spdlog.h>

#include "test/catch.hpp"

namespace cistern::simulation {

SimulatedJob::SimulatedJob(uint32_t nodes, uint64_t seed) : world(seed, scratch_.path() / "world", nodes) {
  spdlog::set_level(spdlog::level::off);
  world.audit = [this](const std::string&) {
    history.push_back(world.store.picture());
    return Result<>{};
  };
  REQUIRE(wait_for_members(nodes));
}

void SimulatedJob::run(std::function<Task<>()> step) {
  if (const auto verdict = world.run(std::move(step)); !verdict) FAIL(verdict.error().text());
}

Result<> SimulatedJob::on(uint32_t rank, std::function<Async<>(Node&)> work) {
  Result<> result;
  run([&]() -> Task<> { result = co_await world.machine(rank).perform(work); });
  return result;
}

std::vector<Result<>> SimulatedJob::on_all(std::function<Async<>(Node&)> work) {
  std::vector<Result<>> results(world.nodes);
  const auto perform = [&](size_t rank) -> Async<> {
    results[rank] = co_await world.machine(rank).perform(work);
    co_return Result<>{};
  };
  run([&]() -> Task<> {
    world.check(co_await for_each_concurrently(world.loop, world.nodes, world.nodes, perform));
  });
  return results;
}

Result<> SimulatedJob::write(uint32_t rank, const std::string& path, const std::string& bytes) {
  const FileWrite writing{.path = path, .bytes = bytes, .closing = [] {}};
  return on(rank, [&](Node& writer) { return write_file(writer, writing); });
}

Result<std::string> SimulatedJob::read(uint32_t rank, const std::string& path) {
  std::string found;
  TRY(on(rank, [&](Node& reader) -> Async<> {
    CO_LET(found, co_await read_file(reader, path));
    co_return Result<>{};
  }));
  return found;
}

Result<> SimulatedJob::mkdir(uint32_t rank, const std::string& path) {
  return on(rank, [&](Node& maker) { return make_directory(maker, path); });
}

Result<> SimulatedJob::remove(uint32_t rank, const std::string& path) {
  return on(rank, [&](Node& remover) { return remove_path(remover, path); });
}

bool SimulatedJob::drain(uint32_t rank) {
  Outcome outcome;
  run([&]() -> Task<> { outcome = co_await world.machine(rank).drain(JobSession::Scope::kWholeJob); });
  UNSCOPED_INFO(outcome.message);
  return outcome.status == kDone;
}

void SimulatedJob::wait(Duration time) {
  run([&] { return world.loop.sleep(time); });
}

bool SimulatedJob::wait_until(const std::function<bool()>& condition) {
  const Instant deadline = Clock::now() + 5min;
  while (!condition() && Clock::now() < deadline) wait(10ms);
  return condition();
}

bool SimulatedJob::wait_for_members(uint32_t count) {
  return wait_until([&] {
    return std::cmp_equal(world.epoch.members_size(), count) && world.sequencer() != nullptr &&
           std::ranges::count_if(world.machines, &Machine::is_well) == count &&
           world.sequencer()->node().cluster.is_installed();
  });
}

std::optional<std::string> SimulatedJob::stored(const std::string& path) const {
  const Picture shown = world.store.picture();
  return shown.contains(path) ? std::optional(shown.at(path)) : std::nullopt;
}

}  // namespace cistern::simulation
