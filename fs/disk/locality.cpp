#include "fs/disk/locality.hpp"

#include <hwloc.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <memory>

namespace cistern::fs {
namespace filesystem = std::filesystem;

std::string disk_of(const UniqueFd& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return {};
  std::error_code error;
  filesystem::path device = filesystem::canonical(
      fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev)), error);
  while (!device.empty()) {
    if (filesystem::exists(device / "partition", error)) device = device.parent_path();
    // An array or a logical volume is where its first member is.
    const filesystem::directory_iterator members(device / "slaves", error);
    if (members == filesystem::directory_iterator()) break;
    device = filesystem::canonical(members->path(), error);
  }
  return device.filename();
}

std::set<unsigned> cpus_near(const std::string& disk) {
  hwloc_topology_t topology = nullptr;
  cpu_set_t allowed;
  if (disk.empty() || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      ::hwloc_topology_init(&topology) != 0)
    return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, ::hwloc_topology_destroy);
  ::hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // These would wake the GPUs, or run this thread on every CPU in turn. The last only adds vendors' names to
  // what Linux says of the bus, and leaks.
  for (const char* component : {"cuda", "nvml", "opencl", "rsmi", "levelzero", "gl", "x86", "pci"})
    ::hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  if (::hwloc_topology_load(topology) != 0) return {};

  std::set<unsigned> near;
  for (hwloc_obj_t device = nullptr; (device = ::hwloc_get_next_osdev(topology, device)) != nullptr;) {
    if (device->name == nullptr || disk != device->name) continue;
    const hwloc_const_cpuset_t cpus = ::hwloc_get_non_io_ancestor_obj(topology, device)->cpuset;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) && ::hwloc_bitmap_isset(cpus, cpu) != 0) near.insert(cpu);
    }
  }
  if (std::cmp_equal(near.size(), CPU_COUNT(&allowed))) near.clear();
  return near;
}

void move_thread_to(const std::set<unsigned>& cpus) {
  cpu_set_t wanted;
  CPU_ZERO(&wanted);
  for (const unsigned cpu : cpus) CPU_SET(cpu, &wanted);
  ::sched_setaffinity(0, sizeof wanted, &wanted);
}

}  // namespace cistern::fs
