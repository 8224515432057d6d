#pragma once

#include <set>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"

namespace cistern::fs {

// What /proc tells of the mount's callers. All of this blocks.

struct Lineage {
  pid_t process = 0;
  pid_t parent = 0;
};
Lineage lineage_of(pid_t thread);

// False if that can't be told.
bool are_of_different_processes(pid_t thread, pid_t other);
// Whether it is closing its files because a signal has ended it.
bool is_ending_by_signal(pid_t thread);

// The mount's files that a process has open.
class OpenFiles {
 public:
  explicit OpenFiles(pid_t process);

  [[nodiscard]] bool shows(FileId file) const { return files_.contains(file); }
  // One that may not be looked into counts as having everything open.
  [[nodiscard]] size_t descriptors_of(FileId file) const {
    return is_hidden_ ? SIZE_MAX : files_.count(file);
  }

 private:
  std::multiset<FileId> files_;
  bool is_hidden_ = false;
};

}  // namespace cistern::fs
