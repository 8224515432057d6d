#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "tools/cistern/layer.hpp"

namespace cistern::cli {

// Watches a mount as a process sees it. The kernel detaches one without a word if a lookup of the directory
// under it fails, and the process would then write to the bare store.
class MountWatch {
 public:
  // The process must not be changing its namespace or its root just then.
  MountWatch(pid_t process, std::filesystem::path mount_point);

  // For `poll`, which gives POLLPRI when any mount has changed. Negative if there is nothing to watch.
  [[nodiscard]] int descriptor() const { return table_ ? ::fileno(table_.get()) : -1; }
  [[nodiscard]] bool is_lost() { return table_ && count_mounts() < std::max<size_t>(mounts_, 1); }

 private:
  size_t count_mounts();
  size_t read_table();

  std::filesystem::path mount_point_;
  std::unique_ptr<FILE, int (*)(FILE*)> table_;
  size_t mounts_ = 0;
};

// With all that descend from it.
void kill_family(pid_t process);

}  // namespace cistern::cli
