#include "fs/cache/policy/read_plan.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

ReadPlan plan_of(uint64_t files, uint64_t epochs) {
  std::vector<PathHash> reads;
  reads.reserve(files * epochs);
  for (uint64_t read = 0; read < files * epochs; ++read) reads.push_back(PathHash{read % files});
  return {reads, {}};
}

TEST_CASE("a file is needed by its next read, and one that is opened twice counts once") {
  ReadPlan plan = plan_of(10, 2);
  CHECK(plan.need(PathHash{0}) > plan.need(PathHash{9}));
  CHECK(plan.need(PathHash{9}) > plan.later_need(PathHash{0}));
  CHECK(plan.need(PathHash{77}) == 0);
  for (uint64_t read = 0; read < 20; ++read) plan.note_read(PathHash{read / 2});
  CHECK(plan.reads() == 10);
  CHECK(plan.need(PathHash{0}) > 0);
  CHECK(plan.later_need(PathHash{0}) == 0);
  for (uint64_t file = 0; file < 10; ++file) plan.note_read(PathHash{file});
  CHECK(plan.need(PathHash{9}) == 0);
}

TEST_CASE("a plan follows readers who start in its middle, but not one stray read") {
  ReadPlan plan = plan_of(50'000, 1);
  plan.note_read(PathHash{49'000});
  CHECK_FALSE(plan.is_past(5));
  for (uint64_t file = 30'000; file < 30'040; ++file) plan.note_read(PathHash{file});
  CHECK(plan.is_past(5));
  CHECK_FALSE(plan.is_past(29'900));
  CHECK_FALSE(plan.is_past(30'040));
}

TEST_CASE("a link's target has its weight") {
  ReadPlan plan(std::vector{PathHash{1}, PathHash{2}}, {0.5, 3});
  plan.add_alias(PathHash{9}, PathHash{2});
  plan.add_alias(PathHash{1}, PathHash{2});
  CHECK(plan.need(PathHash{9}) == 3);
  CHECK(plan.need(PathHash{1}) == 0.5);
}

}  // namespace
}  // namespace cistern::fs
