#pragma once

#include <deque>
#include <optional>
#include <set>

#include "fs/disk/local_file.hpp"
#include "fs/disk/slice.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// One of a node's cache folders.
struct Tier {
  Tier(UniqueFd directory, uint64_t capacity) : local_disk(std::move(directory), capacity) {}

  // Moves a disk thread to the device's CPUs, where it stays until it works for another.
  void bind_thread() const;

  LocalDisk local_disk;
  // What was read stays for later jobs.
  bool lasts = false;

  // How much of its disk it keeps free for other programs, such as those that write to $TMPDIR.
  uint64_t headroom = 0;
  // Not measured if there is nothing to compare it with.
  std::optional<Duration> read_time;
  // 0 for the fastest. Equal devices have the same.
  unsigned level = 0;
  std::set<unsigned> cpus;
};

// In the order in which the user named them.
using Tiers = std::deque<Tier>;

// Measures the devices, ranks them, and finds their CPUs. Blocks.
void survey_tiers(Tiers& tiers);

}  // namespace cistern::fs
