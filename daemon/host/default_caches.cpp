#include "daemon/host/default_caches.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;

namespace {

constexpr std::string_view kPartitionPrefix = "cistern-job-";

}  // namespace

std::vector<filesystem::path> scratch_folders(const std::string& given) {
  if (!given.empty()) return {resolve_mount_point(given)};
  const std::array<std::optional<std::string>, 6> candidates{variable("SLURM_TMPDIR"),
                                                             variable("LSF_JOB_TMPDIR"),
                                                             variable("TMPDIR"),
                                                             "/tmp",
                                                             "/var/tmp",
                                                             "/dev/shm"};
  std::vector<filesystem::path> folders;
  for (const auto& candidate : candidates) {
    std::error_code error;
    filesystem::path folder = candidate ? filesystem::canonical(*candidate, error) : filesystem::path();
    if (!folder.empty() && std::ranges::count(folders, folder) == 0) folders.push_back(std::move(folder));
  }
  return folders;
}

std::vector<filesystem::path> find_dead_caches(const std::string& given) {
  std::vector<filesystem::path> caches;
  std::error_code error;
  for (const filesystem::path& scratch : scratch_folders(given)) {
    if (!filesystem::exists(scratch / fmt::format("cistern-{}", ::geteuid()), error)) continue;
    for (const auto& item : filesystem::directory_iterator(private_folder(scratch).value_or(""), error)) {
      if (was_left_by_dead_daemon(item)) caches.push_back(item);
    }
  }
  return caches;
}

std::string main_cache_of(const std::string& given) {
  std::error_code error;
  for (const filesystem::path folder : {given, given.substr(0, given.rfind(':'))}) {
    const filesystem::path main = filesystem::read_symlink(folder / "cistern-cache" / kMainCacheLink, error);
    if (!error) return main;
  }
  return given;
}

filesystem::path partition_in(const filesystem::path& named, size_t number) {
  return number == 1 ? named : named / fmt::format("{}{}", kPartitionPrefix, number);
}

filesystem::path named_folder_of(const filesystem::path& partition) {
  return partition.filename().native().starts_with(kPartitionPrefix) ? partition.parent_path() : partition;
}

std::vector<filesystem::path> partitions_in(const filesystem::path& named) {
  std::vector partitions{named};
  std::error_code error;
  for (const auto& item : filesystem::directory_iterator(named, error)) {
    if (item.path().filename().native().starts_with(kPartitionPrefix)) partitions.push_back(item);
  }
  return partitions;
}

bool is_cache_in_use(const filesystem::path& folder) { return is_locked(folder / "cistern-cache/format"); }

bool was_left_by_dead_daemon(const filesystem::path& folder) {
  std::error_code error;
  return filesystem::exists(folder / "cistern-cache/residence", error) && !is_cache_in_use(folder);
}

bool is_locked(const filesystem::path& file) {
  const UniqueFd opened(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return opened && ::flock(opened.get(), LOCK_SH | LOCK_NB) != 0;
}

}  // namespace cistern::daemon
