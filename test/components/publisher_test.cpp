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

void save_tree(SimulatedJob& job) {
  for (const char* directory : {"ck/1", "ck/1/a", "ck/1/a/b"}) REQUIRE(job.mkdir(0, directory));
  for (uint32_t file = 0; file < 30; ++file)
    REQUIRE(job.write(file % job.world.nodes, fmt::format("ck/1/a/{}{}", file % 2 == 0 ? "b/" : "", file),
                      "new"));
}

TEST_CASE("a new sequencer keeps the uploads that its predecessor had finished") {
  SimulatedJob job(3);
  REQUIRE(job.mkdir(2, "ck/1"));
  for (int file = 0; file < 30; ++file) REQUIRE(job.write(2, fmt::format("ck/1/{}", file), "new"));
  // So that they end long after the last change.
  job.wait(20ms);
  job.world.machine(2).stop_for(1s);
  job.wait(10s);
  REQUIRE(!job.stored("ck/1/0"));
  job.world.network.traffic.clear();
  job.lose(0);
  REQUIRE(job.wait_for_members(2));
  REQUIRE(job.drain(2));
  CHECK(job.stored("ck/1/29") == "new");
  CHECK(job.world.network.traffic[2].by_method[Method{Upload::ID}] == 0);
}

size_t files_in_tree(const Picture& shown) {
  return std::ranges::count_if(
      shown, [](const auto& item) { return item.first.starts_with("ck/1/") && item.second == "new"; });
}

void check_that_the_tree_appeared_whole(const SimulatedJob& job) {
  CHECK(files_in_tree(job.world.store.picture()) == 30);
  for (const Picture& shown : job.history) CHECK(files_in_tree(shown) == (shown.contains("ck/1/") ? 30 : 0));
}

TEST_CASE("a new tree takes one rename on the store") {
  SimulatedJob job(GENERATE(1U, 3U));
  const uint64_t before = job.world.changes_by_call["rename"];
  save_tree(job);
  REQUIRE(job.drain(0));
  check_that_the_tree_appeared_whole(job);

  CHECK(job.world.changes_by_call["rename"] == before + 1);
}

TEST_CASE("a tree that the sequencer was building when it died appears whole, and leaves nothing hidden") {
  SimulatedJob job(3);
  job.fill_store();
  save_tree(job);
  job.wait(5s);
  job.world.machine(0).end_after_changes(GENERATE(1U, 2U, 3U, 5U, 8U, 13U, 21U, 34U));
  job.free_store();
  REQUIRE(job.wait_until([&] { return job.world.epoch.sequencer() == 1; }));
  REQUIRE(job.wait_for_members(3));
  REQUIRE(job.drain(2));
  check_that_the_tree_appeared_whole(job);
  CHECK(job.wait_until([&] { return job.world.check_for_hidden_files().has_value(); }));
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
