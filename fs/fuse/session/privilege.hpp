#pragma once

#include <cstdint>

#include "fs/layer.hpp"
#include "transport/base/error.hpp"

// A daemon that root has started for a user keeps CAP_SYS_ADMIN, for mounting and passthrough, but has it
// switched off for all else.
namespace cistern::fs {

// Gives up all other capabilities for good, and switches that one off. Before any thread starts.
Result<> keep_only_mount_privilege();

// Switches it on in this thread, if it has been kept.
class MountPrivilege {
 public:
  MountPrivilege();
  ~MountPrivilege();
  MountPrivilege(const MountPrivilege&) = delete;
  MountPrivilege& operator=(const MountPrivilege&) = delete;

  // If so, the user must get no more from it than from the setuid helper.
  [[nodiscard]] bool is_borrowed() const { return borrowed_; }

 private:
  bool borrowed_ = false;
};

}  // namespace cistern::fs
