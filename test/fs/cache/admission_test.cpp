#include <numeric>
#include <random>

#include "test/fs/cache/small_cache.hpp"

namespace cistern::fs {
namespace {

constexpr uint64_t kSample = 12 << 10U;

// Room for 200 files.
struct Training : SmallCache {
  Training() : SmallCache({200 * kSample}, kSample) {}

  std::vector<PathHash> shuffled(uint64_t from, uint64_t to) {
    std::vector<PathHash> files;
    for (uint64_t file = from; file < to; ++file) files.push_back(PathHash{file});
    std::ranges::shuffle(files, dice);
    return files;
  }

  uint64_t hits_in_epoch(uint64_t from, uint64_t to, EvictionClass use = EvictionClass::kHome) {
    return std::ranges::count_if(shuffled(from, to), [&](PathHash file) { return read(raw(file), use); });
  }

  std::seed_seq seed{1};
  std::mt19937 dice{seed};
};

TEST_CASE("in shuffled epochs every cached file is a hit, whatever a hot file and a scan do between") {
  for (const uint64_t files : {400, 2000}) {
    Training cache;
    cache.read(9999);
    cache.hits_in_epoch(0, files);
    for (uint64_t epoch = 0; epoch < 5; ++epoch) {
      CHECK(cache.hits_in_epoch(0, files) == 199);
      for (int again = 0; again < 50; ++again) cache.read(9999);
      if (epoch == 2) cache.hits_in_epoch(10'000, 13'000);
    }
  }
}

TEST_CASE("a cache follows the job to another dataset within five epochs") {
  for (const uint64_t old_epochs : {1, 4}) {
    for (const uint64_t files : {150, 400}) {
      Training cache;
      for (uint64_t epoch = 0; epoch < old_epochs; ++epoch) cache.hits_in_epoch(0, 300);
      for (int epoch = 0; epoch < 5; ++epoch) cache.hits_in_epoch(1000, 1000 + files);
      CHECK(cache.hits_in_epoch(1000, 1000 + files) >= std::min<uint64_t>(files, 200) * 95 / 100);
    }
  }
}

TEST_CASE("copies of what is read most replace other copies, and never a chunk at its home") {
  Training cache;
  for (int round = 0; round < 8; ++round) {
    cache.hits_in_epoch(0, 150);
    cache.hits_in_epoch(1000, 1100, EvictionClass::kCopy);
    for (int again = 0; again < 5; ++again) cache.hits_in_epoch(2000, 2030, EvictionClass::kCopy);
  }
  CHECK(cache.count(0, 150) == 150);
  CHECK(cache.count(2000, 2030) == 30);
}

TEST_CASE(
    "warming replaces what was there before, but not what it has itself loaded; a fill replaces nothing") {
  Training cache;
  cache.hits_in_epoch(0, 200);
  CHECK_FALSE(cache.put(cache.arrival(500, 0, EvictionClass::kHome, {FetchReason::Kind::kFill})));
  const FetchReason warming{FetchReason::Kind::kWarm, cache.index->tick()};
  for (uint64_t file = 1000; file < 1300; ++file)
    cache.put(cache.arrival(file, 0, EvictionClass::kHome, warming));
  CHECK(cache.count(1000, 1200) == 200);
}

TEST_CASE("with weights, the cache keeps the weightiest") {
  Training cache;
  cache.hits_in_epoch(0, 600);
  const std::vector<PathHash> files = cache.shuffled(0, 600);
  std::vector<float> weights;
  weights.reserve(files.size());
  for (const PathHash file : files) weights.push_back(static_cast<float>(raw(file)));
  cache.index->set_plan({files, weights}, false);
  for (int epoch = 0; epoch < 2; ++epoch) cache.hits_in_epoch(0, 600);
  CHECK(cache.count(400, 600) == 200);
}

TEST_CASE("with an order, what is needed last goes first, which gives more hits than keeping all") {
  const auto hits = [](bool has_plan) {
    Training cache;
    // Each quarter of the data is read three times before the next.
    std::vector<PathHash> reads;
    for (uint64_t pass = 0; pass < 12; ++pass)
      std::ranges::copy(cache.shuffled(pass / 3 * 180, pass / 3 * 180 + 180), std::back_inserter(reads));
    if (has_plan) cache.index->set_plan({reads, {}}, false);
    return std::ranges::count_if(reads, [&](PathHash file) {
      const bool hit = cache.read(raw(file));
      cache.index->with_plan([&](ReadPlan& plan) { plan.note_read(file); });
      return hit;
    });
  };
  CHECK(hits(true) == 4 * 2 * 180);
  CHECK(hits(false) < 5 * 180);
}

TEST_CASE("a prefetch evicts nothing that this plan still needs, nor what another node's may") {
  for (const bool shared : {false, true}) {
    Training cache;
    cache.hits_in_epoch(0, 200);
    std::vector<PathHash> reads = cache.shuffled(1000, 1200);
    std::ranges::copy(cache.shuffled(0, 150), std::back_inserter(reads));
    cache.index->set_plan({reads, {}}, shared);
    for (uint64_t file = 1000; file < 1200; ++file)
      cache.put(cache.arrival(file, 0, EvictionClass::kHome, {FetchReason::Kind::kPlan}));
    CHECK(cache.count(0, 150) == 150);
    CHECK(cache.count(1000, 1200) == (shared ? 0 : 50));
  }
}

TEST_CASE("a second read is noticed in a dataset far larger than the memory for it") {
  GhostCache ghosts;
  constexpr uint64_t kFiles = 1'500'000;
  for (uint64_t file = 0; file < kFiles; ++file) ghosts.put(stable_hash({file}), {file + 1, 1});
  uint64_t remembered = 0;
  for (uint64_t file = 0; file < kFiles / 10; ++file) remembered += ghosts.find(stable_hash({file})) ? 1 : 0;
  CHECK(remembered > 100);
}

}  // namespace
}  // namespace cistern::fs
