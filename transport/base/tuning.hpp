#pragma once

#include <algorithm>
#include <cstdint>

#include "transport/base/time.hpp"

namespace cistern {

// The sizes of a node's pools and windows. Each data worker stands for about 25 Gb/s.
struct Tuning {
  static constexpr size_t kMaxWorkers = 16;

  // Most cores belong to the job. A link of unknown speed, 0, sets no limit.
  static size_t workers_for(size_t cores, uint64_t link_megabits) {
    constexpr uint64_t kMegabitsOfWorker = 25'000;
    const size_t for_link = link_megabits == 0 ? kMaxWorkers : (link_megabits - 1) / kMegabitsOfWorker + 1;
    return std::clamp<size_t>(std::min(cores / 8, for_link), 1, kMaxWorkers);
  }

  size_t workers = 1;
  // How many nodes take a directory's names from each: see LeaseTree.
  size_t lease_fan_out = 6;
  // For how long the journal keeps what has been deleted and has drained: an NFS client may show it until
  // then.
  Duration longest_pruning_delay = 60s;

  [[nodiscard]] size_t scale() const { return std::max<size_t>(1, workers / 2); }
  // Of 2 MiB each.
  [[nodiscard]] size_t buffers() const { return 24 * scale(); }
  [[nodiscard]] size_t chunks_in_memory() const { return 64 * scale(); }
  [[nodiscard]] size_t chunks_ahead_of_disk() const { return 32 * scale(); }
  [[nodiscard]] size_t read_ahead_chunks() const { return 6 * scale(); }
  [[nodiscard]] size_t fetches_at_once() const { return 16 * scale(); }
  [[nodiscard]] size_t copies_at_once() const { return 2 * scale(); }
  [[nodiscard]] size_t threads_for_disk() const { return 4 * scale(); }
  [[nodiscard]] size_t threads_for_drain() const { return 12 * scale(); }
};

}  // namespace cistern
