#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

void save_checkpoint(SimulatedJob& job) {
  REQUIRE(job.mkdir(0, "ck/1"));
  for (uint32_t rank = 0; rank < 2; ++rank)
    REQUIRE(job.write(rank, fmt::format("ck/1/shard{}", rank), "new"));
  REQUIRE(job.write(0, "ck/1/done", "done"));
  REQUIRE(job.remove(0, "ck/0/done"));
}

void check_that_one_checkpoint_was_always_whole(const SimulatedJob& job) {
  CHECK(job.stored("ck/1/done") == "done");
  CHECK(!job.stored("ck/0/done"));
  for (const Picture& shown : job.history) {
    const auto is_new = [&](const char* path) { return shown.contains(path) && shown.at(path) == "new"; };
    CHECK((shown.contains("ck/0/done") || shown.contains("ck/1/done")));
    if (shown.contains("ck/1/")) CHECK((is_new("ck/1/shard0") && is_new("ck/1/shard1")));
  }
}

TEST_CASE("a new directory is published whole, and before the old checkpoint goes") {
  SimulatedJob job(2);
  save_checkpoint(job);
  REQUIRE(job.drain(0));
  check_that_one_checkpoint_was_always_whole(job);
}

TEST_CASE("steps that fail, or are only said to, are repeated without harm") {
  SimulatedJob job(2, GENERATE(range(1U, 6U)));
  save_checkpoint(job);
  job.world.fails_only_changes = true;
  job.world.store_failures = 8;
  REQUIRE(job.wait_until([&] { return !job.stored("ck/0/done"); }));
  job.world.store_failures = 0;
  REQUIRE(job.drain(0));
  check_that_one_checkpoint_was_always_whole(job);
}

TEST_CASE("a later writer from outside keeps the name, and the job's version is set aside") {
  SimulatedJob job(2);
  job.fill_store();
  REQUIRE(job.write(1, "work/a", "the job's"));
  job.wait(5s);

  job.world.store.put("work/a", "someone else's");
  job.free_store();
  REQUIRE(job.drain(0));
  CHECK(job.stored("work/a") == "someone else's");
  const Picture all = job.world.store.picture(true);
  CHECK(std::ranges::count(std::views::values(all), "the job's") == 1);
}

}  // namespace
}  // namespace cistern::simulation
