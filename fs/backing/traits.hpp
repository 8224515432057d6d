#pragma once

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// What the backing store can keep. The mount promises no more.
struct Traits {
  bool whole_seconds = false;
  bool user_xattrs = true;
  bool acls = true;
  bool read_only = false;
  // The mount does not show those, but the drain must not undo them.
  bool nfs4_acls = false;
  bool birth_times = false;

  [[nodiscard]] FileTime rounded(FileTime time) const {
    return whole_seconds ? to_file_time(to_timespec(time).tv_sec, 0) : time;
  }
  // For this long after a change, another one may leave the same times. Servers' clocks differ.
  [[nodiscard]] Duration settling_time() const { return whole_seconds ? Duration(2s) : 20ms; }
};

}  // namespace cistern::fs
