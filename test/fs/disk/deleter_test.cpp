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
