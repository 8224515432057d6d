#include "daemon/cache/scratch.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "daemon/cache/cache_registry.hpp"
#include "daemon/cache/node_environment.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/host/job_processes.hpp"
#include "transport/base/path.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

bool is_old(const filesystem::path& path) {
  std::error_code error;
  const auto changed = filesystem::last_write_time(path, error);
  return !error && filesystem::file_time_type::clock::now() - changed > std::chrono::days(7);
}

void clear_old_cache(const filesystem::path& folder) {
  std::error_code error;
  const filesystem::path path = folder / CacheDirectory::kName;
  const bool was_old = is_old(path);
  const bool was_killed = filesystem::exists(path / "shard", error);
  const bool has_stay = filesystem::exists(path / "stay", error);
  if ((!was_old && !was_killed && !has_stay) || is_cache_in_use(folder) || is_wanted(folder)) return;
  const auto cache = CacheDirectory::open(folder, kSmallestCache);
  if (!cache) return;
  if (has_stay && !has_process_with(cache->stay())) cache->end_stay();
  std::ignore = cache->prepare();
  const auto previous_run = was_old ? find_previous_run(*cache) : fail(EAGAIN);
  if (previous_run && (!*previous_run || (*previous_run)->is_worthless()))
    filesystem::remove_all(folder, error);
}

// The lowest limit of this process's control groups, of either version, and of their ancestors.
uint64_t memory_limit() {
  uint64_t limit = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && !controllers.contains("memory")) continue;
    const filesystem::path root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (filesystem::path group = path;; group = group.parent_path()) {
      std::ifstream file(root / group.relative_path() /
                         (controllers.empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (uint64_t bytes = 0; file >> bytes) limit = std::min(limit, bytes);
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

}  // namespace

// There are too many network file systems to name, and few local ones.
std::optional<std::string_view> local_file_system(const filesystem::path& directory) {
  static const std::map<uint32_t, std::string_view> kLocal{
      {0xef53, "ext4"},          {0x58465342, "xfs"},     {0x9123683e, "btrfs"}, {0xf2f52010, "f2fs"},
      {0x2fc12fc1, "zfs"},       {0x3153464a, "jfs"},     {0x01021994, "tmpfs"}, {0x858458f6, "ramfs"},
      {0x794c7630, "overlayfs"}, {0xca451a4e, "bcachefs"}};
  struct statfs status{};
  if (::statfs(directory.c_str(), &status) != 0 || !kLocal.contains(status.f_type)) return std::nullopt;
  return kLocal.at(status.f_type);
}

void clear_old_files(const filesystem::path& folder) {
  std::error_code error;
  for (const auto& item : filesystem::directory_iterator(folder, error)) {
    const filesystem::path& path = item.path();
    if (path.filename().native().find_first_not_of("0123456789abcdef") < key_of("").size()) continue;
    if (item.is_directory(error)) {
      clear_old_cache(path);
    } else if (is_old(path) && !is_locked(filesystem::path(path).replace_extension(".outcome")) &&
               !is_locked(path)) {
      filesystem::remove(path, error);
    }
  }
}

Result<filesystem::path> find_local_scratch(const std::string& given,
                                            const std::vector<filesystem::path>& avoid) {
  if (!given.empty()) {
    auto folder = private_folder(resolve_mount_point(given));
    if (!folder)
      return fail(folder.error(), "{}; name a writable local folder with --scratch", folder.error().text());
    return folder;
  }
  for (const filesystem::path& directory : scratch_folders({})) {
    const auto holds_it = [&](const filesystem::path& other) { return is_within(directory, other); };
    if (!local_file_system(directory) || std::ranges::any_of(avoid, holds_it)) continue;
    if (auto folder = private_folder(directory)) return folder;
  }
  return fail(ENOENT,
              "found no writable local disk in $TMPDIR, /tmp, /var/tmp or /dev/shm; name one with --cache");
}

uint64_t space_taken_in(const filesystem::path& directory) {
  uint64_t bytes = 0;
  std::error_code error;
  for (const auto& file : filesystem::directory_iterator(directory, error)) {
    if (struct stat status{}; ::lstat(file.path().c_str(), &status) == 0) bytes += status.st_blocks * 512;
  }
  return bytes;
}

bool outlasts_reboot(const filesystem::path& directory) {
  const auto kind = local_file_system(directory);
  return kind != "tmpfs" && kind != "ramfs";
}

Result<uint64_t> default_cache_size(const filesystem::path& directory, uint64_t reusable) {
  struct statfs status{};
  if (::statfs(directory.c_str(), &status) != 0)
    return fail_errno("can't measure " + printable(directory.native()));
  const uint64_t most = (status.f_bavail * status.f_frsize + reusable) / 5 * 4;
  const auto type = static_cast<uint32_t>(status.f_type);
  if (type == RAMFS_MAGIC) return memory_limit() / 4;
  return type == TMPFS_MAGIC ? std::min(most, memory_limit() / 4) : most;
}

}  // namespace cistern::daemon
