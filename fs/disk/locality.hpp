#pragma once

#include <set>
#include <string>

#include "fs/layer.hpp"
#include "transport/base/unique_fd.hpp"

// Where in the machine a device is.
namespace cistern::fs {

// The kernel's name for the disk under a file, such as nvme0n1 or pmem0. Empty if there is none.
std::string disk_of(const UniqueFd& file);
// Those of this thread's CPUs that are nearest to it. Empty if none is nearer than another.
std::set<unsigned> cpus_near(const std::string& disk);
void move_thread_to(const std::set<unsigned>& cpus);

}  // namespace cistern::fs
