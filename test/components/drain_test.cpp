#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

TEST_CASE("the drain leaves its idle phase for a change, and comes back unasked") {
  SimulatedJob job(2);
  const DrainProgress& progress = job.sequencer().progress;
  REQUIRE(job.wait_until([&] { return progress.phase() == DrainPhase::kIdle; }));
  REQUIRE(job.write(1, "work/result", "42"));
  CHECK(job.wait_until([&] { return progress.phase() == DrainPhase::kDraining; }));
  CHECK(job.wait_until([&] { return progress.phase() == DrainPhase::kIdle; }));
  CHECK(job.stored("work/result") == "42");
}

TEST_CASE("what is at once overwritten or deleted never shows on the store") {
  SimulatedJob job(2);
  REQUIRE(job.write(0, "work/scratch", "brief"));
  REQUIRE(job.remove(1, "work/scratch"));
  REQUIRE(job.write(1, "work/a", "first"));
  REQUIRE(job.write(0, "work/a", "second"));

  REQUIRE(job.drain(0));
  CHECK(job.stored("work/a") == "second");
  for (const Picture& shown : job.history) {
    CHECK(!shown.contains("work/scratch"));
    CHECK(shown.at("work/a") != "first");
  }
}

TEST_CASE("a full store stalls the drain, which goes on once there is room") {
  SimulatedJob job(2);
  const DrainProgress& progress = job.sequencer().progress;
  job.fill_store();
  REQUIRE(job.write(1, "work/result", "42"));
  REQUIRE(job.wait_until([&] { return progress.stall.has_value(); }));
  CHECK(progress.stall->error.code == ENOSPC);
  CHECK(job.read(0, "work/result") == "42");
  job.free_store();
  CHECK(job.wait_until([&] { return job.stored("work/result") == "42" && !progress.stall; }));
}

TEST_CASE("the next sequencer finishes a burst, after whichever change the last one died") {
  const uint64_t changes = GENERATE(range(1U, 7U));
  SimulatedJob job(3);
  for (const char* name : {"work/shard0", "work/shard1", "work/done"}) REQUIRE(job.write(2, name, name));
  const uint64_t term = job.world.epoch.term();
  job.world.machine(0).end_after_changes(changes);
  REQUIRE(job.wait_until([&] { return job.world.epoch.term() != term || job.stored("work/done"); }));
  REQUIRE(job.wait_for_members(3));
  REQUIRE(job.drain(2));
  CHECK(job.stored("work/done") == "work/done");
  for (const Picture& shown : job.history) {
    if (shown.contains("work/done")) CHECK((shown.contains("work/shard0") && shown.contains("work/shard1")));
  }
}

}  // namespace
}  // namespace cistern::simulation
