#include <fcntl.h>

#include "fs/disk/local_file.hpp"
#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::fs {
namespace {

struct DeferringDisk {
  DeferringDisk() {
    disk.deleter().defer([] {});
  }

  ScratchFolder folder;
  LocalDisk disk{UniqueFd(::open(folder.path().c_str(), O_RDONLY | O_DIRECTORY)), 8192};
};

TEST_CASE(
    "a file's space stays charged until it is deleted, which whoever needs the space or the name does") {
  DeferringDisk deferring;
  LocalDisk& disk = deferring.disk;
  const auto make_and_drop = [&] {
    LocalFile file(disk, "file");
    REQUIRE(disk.reserve(8192, EvictionClass::kCopy));
    file.charge(8192);
    REQUIRE(file.open());
  };
  make_and_drop();
  CHECK_FALSE(disk.try_reserve(1));
  make_and_drop();
  LocalFile successor(disk, "file");
  REQUIRE(successor.open());
  CHECK_FALSE(disk.deleter().run());
  CHECK((disk.used() == 0 && disk.find_files().size() == 1));
}

TEST_CASE("making room ends once less is wanted, though the room that was made has been taken") {
  DeferringDisk deferring;
  LocalDisk& disk = deferring.disk;
  REQUIRE(disk.try_reserve(8192));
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

TEST_CASE("a range of a file that was never made is freed without making it") {
  DeferringDisk deferring;
  LocalDisk& disk = deferring.disk;
  LocalFile file(disk, "file");
  REQUIRE(disk.try_reserve(8192));
  file.charge(8192);
  disk.deleter().add(file.name(), [&] { CHECK(file.punch(0, 4096)); });
  CHECK(disk.deleter().run());
  CHECK((disk.used() == 4096 && disk.find_files().empty()));
}

}  // namespace
}  // namespace cistern::fs
