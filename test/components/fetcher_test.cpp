#include <fcntl.h>

#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

const std::string kSample(100'000, 's');

uint64_t total(SimulatedJob& job, uint64_t FetchStats::* bytes) {
  uint64_t sum = 0;
  for (const Machine& machine : job.world.machines) {
    if (machine.is_up()) sum += machine.node().cache.fetcher.stats().*bytes;
  }
  return sum;
}

Async<> read_sample(Node& node) {
  CO_LET(const std::string bytes, co_await read_file(node, "large/sample"));
  co_return bytes == kSample ? Result<>{} : fail(EIO);
}

TEST_CASE("a chunk that all nodes want at once is read from the store once, and then from their caches") {
  SimulatedJob job(4);
  job.world.store.put("large/sample", kSample);
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const Result<>& result : job.on_all(read_sample)) CHECK(result);
    CHECK(total(job, &FetchStats::backing_bytes) == kSample.size());
    CHECK(total(job, &FetchStats::peer_bytes) == 3 * kSample.size());
    job.wait(1s);
  }
}

TEST_CASE("a chunk is still read when any one node is lost, its home too") {
  const uint32_t lost = GENERATE(range(0U, 3U));
  SimulatedJob job(3);
  job.world.store.put("large/sample", kSample);
  REQUIRE(job.on(lost, read_sample));
  job.lose(lost);
  CHECK(job.on((lost + 1) % 3, read_sample));
}

TEST_CASE("a failed read of the store is not remembered") {
  SimulatedJob job(2);
  job.world.store.put("large/sample", kSample);
  REQUIRE(job.on(0, [](Node& node) -> Async<> {
    CO_LET(const HandlePtr handle, co_await open_file(node, "large/sample", O_RDONLY));
    co_return co_await close_file(node, handle);
  }));
  job.world.store_failures = 1;
  CHECK(!job.on(0, read_sample));
  job.world.store_failures = 0;
  CHECK(job.on(0, read_sample));
}

}  // namespace
}  // namespace cistern::simulation
