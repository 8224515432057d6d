#include <sched.h>

#include <fstream>

#include "fs/cache/upkeep/tier_migrator.hpp"
#include "fs/disk/locality.hpp"
#include "fs/disk/tier_ranking.hpp"
#include "test/fs/cache/small_cache.hpp"

namespace cistern::fs {
namespace {

TEST_CASE("devices are ranked by their read time, and similar ones are equal") {
  CHECK(rank_tiers({150us, 10us, 110us, 5ms, 219us, 221us}) == std::vector<unsigned>{1, 0, 1, 3, 1, 2});
}

TEST_CASE("equal tiers fill evenly, and keep a large file together") {
  SmallCache cache({20 * kChunkSize, 40 * kChunkSize}, 2 * kChunkSize);
  cache.tiers[1].level = 0;
  for (uint64_t chunk = 0; chunk < 30; ++chunk) cache.put(cache.arrival(chunk / 2, chunk % 2));
  CHECK(cache.tiers[0].local_disk.used() == 10 * kChunkSize);
  for (uint64_t file = 0; file < 15; ++file) CHECK(cache.index->hand_out(SourceKey{file}, 2 * kChunkSize));
}

TEST_CASE("what is read most moves to the fast tier, and what it replaces to the slow one") {
  for (const uint64_t size : {uint64_t{32} << 10U, kChunkSize}) {
    SmallCache cache({4 * size, 12 * size}, size);
    for (uint64_t file = 0; file < 16; ++file) cache.read(file);
    for (uint64_t file = 0; file < 16; ++file) cache.index->hand_out(SourceKey{file}, size);
    CHECK(cache.index->bytes_of(SourceKey{0}, size) == std::vector<uint64_t>{size, 0});
    for (uint64_t read = 0; read < 24; ++read) cache.read(12 + read % 4);
    while (TierMigrator(*cache.index).promote(cache.pool)) continue;
    for (uint64_t file = 0; file < 16; ++file)
      CHECK(cache.index->bytes_of(SourceKey{file}, size).at(file < 12 ? 1 : 0) == size);
    CHECK(cache.count(0, 16) == 16);
  }
}

TEST_CASE("the CPUs near a disk are those of its socket") {
  cpu_set_t allowed;
  REQUIRE(::sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  const ScratchFolder folder;
  std::ofstream(folder.path() / "machine.xml") << R"(<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1">
<object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1"/>
<object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
</object>
<object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1">
<object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
<object type="OSDev" name="pmem1" osdev_type="0"/>
</object>
</object>
</topology>
)";
  ::setenv("HWLOC_XMLFILE", (folder.path() / "machine.xml").c_str(), 1);
  const bool has_a_choice = CPU_ISSET(1, &allowed) && CPU_COUNT(&allowed) > 1;
  CHECK(cpus_near("pmem1") == (has_a_choice ? std::set<unsigned>{1} : std::set<unsigned>()));
  CHECK(cpus_near("nvme0n1").empty());
  ::unsetenv("HWLOC_XMLFILE");
}

}  // namespace
}  // namespace cistern::fs
