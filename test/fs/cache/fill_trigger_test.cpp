#include "fs/cache/policy/fill_trigger.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

int misses_until_busy(FillTrigger& watch, FileId folder) {
  for (int misses = 1; misses < 1000; ++misses) {
    const FillTrigger::Miss miss = watch.begin_miss(folder);
    watch.end_miss(miss);
    if (miss.makes_busy) return misses;
  }
  return 0;
}

TEST_CASE("a few misses start a fill, and a folder that did not fit takes many more") {
  FillTrigger watch(true);
  CHECK(misses_until_busy(watch, FileId{5}) == 4);
  CHECK(misses_until_busy(watch, FileId{5}) == 0);
  watch.end_fill(FileId{5});
  CHECK(misses_until_busy(watch, FileId{5}) == 64);
  FillTrigger off(false);
  CHECK(misses_until_busy(off, FileId{5}) == 0);
}

TEST_CASE("a fill gets as far as the misses have paid for, and goes on from there after the next") {
  FillTrigger watch(true);
  const auto files_filled = [&] {
    int files = 0;
    while (watch.take_credit(FileId{5})) ++files;
    return files;
  };
  misses_until_busy(watch, FileId{5});
  CHECK(files_filled() == 640);
  watch.suspend_fill(FileId{5}, "last");
  CHECK(misses_until_busy(watch, FileId{5}) == 1);
  CHECK(files_filled() == 160);
  CHECK(watch.last_name(FileId{5}) == "last");
}

TEST_CASE("a fill slows for a program that waits in its folder, and stops for one that waits elsewhere") {
  FillTrigger watch(true);
  misses_until_busy(watch, FileId{5});
  const size_t widest = watch.width();
  watch.begin_miss(FileId{5});
  CHECK((watch.width() > 0 && watch.width() < widest));
  const FillTrigger::Miss large = watch.begin_miss(std::nullopt);
  CHECK(watch.width() == 0);
  watch.end_miss(large);
  CHECK(watch.width() > 0);
}

}  // namespace
}  // namespace cistern::fs
