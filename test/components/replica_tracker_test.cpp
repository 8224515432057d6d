#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

// Rank 3 writes a file that can't drain. Returns where its bytes are, once they have been copied.
const ReplicaSet& write_with_a_copy(SimulatedJob& job) {
  job.fill_store();
  REQUIRE(job.write(3, "work/shard", "weights"));
  const ReplicaMap& replicas = job.sequencer().replicas;
  const auto is_copied = [](const auto& record) { return record.second.holders.size() == 2; };
  REQUIRE(job.wait_until([&] { return std::ranges::any_of(replicas.all(), is_copied); }));
  return std::ranges::find_if(replicas.all(), is_copied)->second;
}

TEST_CASE("undrained bytes have two holders, and are forgotten once they have drained") {
  SimulatedJob job(4);
  const ReplicaSet& copies = write_with_a_copy(job);
  CHECK(copies.holders.contains(Rank{3}));
  CHECK(copies.bytes == 7);
  CHECK(job.sequencer().replicas.unprotected_bytes().empty());
  job.free_store();
  REQUIRE(job.drain(0));
  CHECK(job.wait_until([&] { return job.sequencer().replicas.all().empty(); }));
}

TEST_CASE("both holders sync on request, and a third copy is not claimed") {
  SimulatedJob job(4);
  const ReplicaSet& copies = write_with_a_copy(job);
  const auto sync = [&](size_t count) {
    return job.on(0, [&](Node&) -> Async<> {
      if (!co_await job.sequencer().tracker.sync_copies(count)) co_return fail(EIO);
      co_return Result<>{};
    });
  };
  CHECK(sync(2));
  CHECK(copies.synced == copies.holders);
  CHECK(!sync(3));
}

TEST_CASE("when the writer is lost, the copy is read and copied again") {
  SimulatedJob job(4);
  const ReplicaSet& copies = write_with_a_copy(job);
  job.lose(3);
  REQUIRE(job.wait_for_members(3));
  CHECK(job.wait_until([&] { return copies.holders.size() == 2 && !copies.holders.contains(Rank{3}); }));
  for (uint32_t rank = 0; rank < 3; ++rank) CHECK(job.read(rank, "work/shard") == "weights");
}

TEST_CASE("when both holders are lost, so are the bytes, and nothing is made up") {
  SimulatedJob job(5);
  const FewRanks holders = write_with_a_copy(job).holders;
  for (const Rank rank : holders) job.lose(std::to_underlying(rank));
  REQUIRE(job.wait_for_members(3));
  job.free_store();
  CHECK(job.wait_until([&] { return job.sequencer().replicas.lost().size() == 1; }));
  CHECK(!job.read(job.world.epoch.sequencer(), "work/shard"));
  CHECK(!job.drain(job.world.epoch.sequencer()));
  CHECK(!job.stored("work/shard"));
}

}  // namespace
}  // namespace cistern::simulation
