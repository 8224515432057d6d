#include "daemon/scratch.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <fstream>

#include "daemon/control/channel.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

// There are too many network file systems to name, and few local ones.
bool is_local(const fs::path& directory) {
  constexpr std::array<uint32_t, 10> kLocal{0xef53 /* ext4 */,        0x58465342 /* xfs */,
                                            0x9123683e /* btrfs */,   0xf2f52010 /* f2fs */,
                                            0x2fc12fc1 /* zfs */,     0x3153464a /* jfs */,
                                            0x01021994 /* tmpfs */,   0x858458f6 /* ramfs */,
                                            0x794c7630 /* overlay */, 0xca451a4e /* bcachefs */};
  struct statfs status{};
  return ::statfs(directory.c_str(), &status) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(status.f_type)) > 0;
}

// The lowest limit of this process's control groups, of either version, and of their ancestors.
uint64_t memory_limit() {
  uint64_t limit = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && !controllers.contains("memory")) continue;
    const fs::path root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (fs::path group = path;; group = group.parent_path()) {
      std::ifstream file(root / group.relative_path() /
                         (controllers.empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (uint64_t bytes = 0; file >> bytes) limit = std::min(limit, bytes);
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

}  // namespace

bool is_within(const fs::path& path, const fs::path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

Result<fs::path> find_local_scratch(const std::vector<fs::path>& avoid) {
  const std::array<const char*, 5> candidates{std::getenv("SLURM_TMPDIR"), std::getenv("TMPDIR"), "/tmp",
                                              "/var/tmp", "/dev/shm"};
  for (const char* candidate : candidates) {
    std::error_code error;
    const fs::path directory = candidate == nullptr ? fs::path() : fs::canonical(candidate, error);
    const auto holds_it = [&](const fs::path& other) { return is_within(directory, other); };
    if (directory.empty() || !is_local(directory) || std::ranges::any_of(avoid, holds_it)) continue;
    if (auto folder = private_folder(directory)) return folder;
  }
  return fail(ENOENT,
              "found no writable local disk in $TMPDIR, /tmp, /var/tmp or /dev/shm; name one with --cache");
}

Result<uint64_t> default_cache_size(const fs::path& directory) {
  struct statfs status{};
  if (::statfs(directory.c_str(), &status) != 0)
    return fail_errno("can't measure " + printable(directory.native()));
  const uint64_t most = status.f_bavail * status.f_frsize / 5 * 4;
  const auto type = static_cast<uint32_t>(status.f_type);
  if (type == RAMFS_MAGIC) return memory_limit() / 4;
  return type == TMPFS_MAGIC ? std::min(most, memory_limit() / 4) : most;
}

}  // namespace cistern
