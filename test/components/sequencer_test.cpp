#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

Seq last_seq(SimulatedJob& job) { return job.sequencer().journal.last_seq(); }

TEST_CASE("of nodes that make the same name at once, one succeeds") {
  SimulatedJob job(4, GENERATE(range(1U, 4U)));
  const auto results = job.on_all([](Node& node) { return make_directory(node, "work/lock"); });
  CHECK(std::ranges::count_if(results, &Result<>::has_value) == 1);
  for (const Result<>& result : results) CHECK((result || result.error().code == EEXIST));
}

TEST_CASE("a change that arrives twice is made once") {
  SimulatedJob job(3);
  job.world.network.repeated = 1;
  const Seq before = last_seq(job);
  REQUIRE(job.mkdir(2, "work/new"));
  job.wait(100ms);
  CHECK(last_seq(job) == before + 1);
}

TEST_CASE("a change whose call has returned outlasts the sequencer") {
  SimulatedJob job(3);
  job.fill_store();
  REQUIRE(job.mkdir(0, "work/new"));
  job.lose(0);
  REQUIRE(job.wait_for_members(2));
  CHECK(failed_with(job.mkdir(2, "work/new"), EEXIST));
}

TEST_CASE("a sequencer that is cut off loses its term, and nothing of that is left") {
  SimulatedJob job(3);
  REQUIRE(job.write(2, "work/before", "kept"));
  job.world.network.cut = {{0, 1}, {0, 2}};
  REQUIRE(job.wait_until([&] { return job.world.epoch.sequencer() == 1; }));
  REQUIRE(job.write(2, "work/after", "kept too"));
  job.world.network.cut.clear();
  REQUIRE(job.wait_for_members(3));
  CHECK(job.wait_until([&] { return job.node(0).sequencer.is_at_rest(); }));
  REQUIRE(job.drain(0));
  CHECK(job.stored("work/before") == "kept");
  CHECK(job.stored("work/after") == "kept too");
}

TEST_CASE("a sequencer that was stopped with uploads of its own waiting comes back at once") {
  SimulatedJob job(3);
  for (int file = 0; file < 24; ++file) REQUIRE(job.write(0, fmt::format("work/{}", file), "weights"));
  job.wait(GENERATE(range(0, 12)) * 5ms);
  job.world.machine(0).stop_for(15s);
  job.wait(15s);
  const Instant woke = Clock::now();
  REQUIRE(job.world.epoch.sequencer() == 1);
  REQUIRE(job.wait_for_members(3));
  CHECK(Clock::now() - woke < 5s);
  REQUIRE(job.drain(0));
  CHECK(job.stored("work/23") == "weights");
}

TEST_CASE("only the sequencer takes changes") {
  SimulatedJob job(3);
  const Change change;
  const auto answer = job.on(2, [&](Node& node) -> Async<> {
    CO_TRY(co_await node.cluster.call<Changed>(Rank{1}, change, 10s));
    co_return Result<>{};
  });
  REQUIRE(!answer);
  CHECK(answer.error().kind == ErrorKind::kWrongNode);
}

TEST_CASE("a change that makes no sense is refused, and the sequencer goes on") {
  SimulatedJob job(3);
  std::vector<Change> changes(4);
  changes[1].mutable_make();
  changes[2].mutable_link()->set_id(12345);
  changes[3].mutable_remove()->set_parent(12345);
  const Seq before = last_seq(job);
  for (const Change& change : changes) {
    CHECK(!job.on(2, [&](Node& node) -> Async<> {
      CO_TRY(co_await node.vfs.changes.submit(change));
      co_return Result<>{};
    }));
  }
  CHECK(last_seq(job) == before);
  CHECK(job.mkdir(2, "work/new"));
}

}  // namespace
}  // namespace cistern::simulation
