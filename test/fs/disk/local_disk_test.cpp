#include "fs/disk/local_disk.hpp"

#include <fcntl.h>

#include <future>
#include <thread>

#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::fs {
namespace {

struct FullDisk {
  FullDisk() { REQUIRE(disk.try_reserve(disk.capacity())); }

  ScratchFolder folder;
  LocalDisk disk{UniqueFd(::open(folder.path().c_str(), O_RDONLY | O_DIRECTORY)), 8192};
};

TEST_CASE("making room ends once less is wanted, though the room that was made has been taken") {
  FullDisk full;
  LocalDisk& disk = full.disk;
  uint64_t wanted = 4096;
  int evictions = 0;
  disk.set_evictor(EvictionClass::kCopy, [&] {
    disk.release(2048);
    // What the room was for comes meanwhile.
    if (++evictions == 1 && disk.try_reserve(2048)) wanted -= 2048;
    return true;
  });
  disk.make_room([&] { return wanted; });
  CHECK(evictions == 2);
  CHECK(disk.used() == 6144);
}

TEST_CASE("room that one thread is making is not made again by another, out of something dearer") {
  FullDisk full;
  LocalDisk& disk = full.disk;
  const auto reserve = [&] { return disk.reserve(1024, EvictionClass::kUndrained); };
  std::future<bool> second;
  std::atomic<bool> is_taken = false;
  disk.set_evictor(EvictionClass::kOutdated, [&] {
    if (is_taken.exchange(true)) return false;
    second = std::async(std::launch::async, reserve);
    std::this_thread::sleep_for(50ms);
    disk.release(4096);
    return true;
  });
  std::atomic<int> evicted_copies = 0;
  disk.set_evictor(EvictionClass::kCopy, [&] {
    ++evicted_copies;
    disk.release(2048);
    return true;
  });
  CHECK(reserve());
  CHECK(second.get());
  CHECK(evicted_copies == 0);
}

}  // namespace
}  // namespace cistern::fs
