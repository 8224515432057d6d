#pragma once

#include "fs/fuse/ops/vfs.hpp"
#include "fs/fuse/session/device.hpp"

namespace cistern::fs {

struct MountRules {
  bool read_only = false;
  bool allow_other = false;
  // Features of newer kernels, each of which can be done without.
  bool passthrough = true;
  bool direct_mmap = true;
  bool no_flush = true;
  bool symlink_cache = true;
  bool large_requests = true;
  // For a job in which no node writes.
  bool no_open = true;

  [[nodiscard]] unsigned largest_request() const;
};

// Where programs find the mount. These block.
class MountSite {
 public:
  virtual ~MountSite() = default;

  // Returns the descriptor on which the kernel's requests come.
  virtual Result<UniqueFd> attach() = 0;
  // Of what `attach` has returned.
  virtual UniqueFd clone(int device) = 0;
  // EBUSY while anything in it is open, unless `lazily`.
  virtual Result<> detach(bool lazily) = 0;
};

// The FUSE mount, from mounting until the kernel lets go of it.
class Mount : public Kernel {
 public:
  // `notifier` leads to the notifier process.
  static std::unique_ptr<Mount> create(Loop& loop, Ledger& ledger, MountSite& site, const UniqueFd& notifier,
                                       MountRules rules);

  // Mounts, or goes on with the connection in the ledger, and returns when requests are being served. `probe`
  // is a file on the cache's disk, with which passthrough is tried. `ended` is called on the loop when the
  // kernel has ended the connection.
  virtual Result<> start(const Vfs& vfs, int probe, bool is_job_read_only, std::function<void()> ended) = 0;
  // EBUSY while anything in it is open, unless `detach`. Blocks.
  virtual Result<> unmount(bool detach) = 0;
  // Takes no more requests, and ends the connection, so that calls on files that are still open fail.
  virtual Task<> stop() = 0;

  // The descriptor on which requests come, once it has started.
  [[nodiscard]] virtual int device() const = 0;
  [[nodiscard]] virtual bool can_be_resumed() const = 0;
  // Which path reads take, and why.
  [[nodiscard]] virtual std::string read_path() const = 0;
};

}  // namespace cistern::fs
