#include "daemon/host/default_caches.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern {
namespace fs = std::filesystem;

std::vector<fs::path> scratch_folders(const std::string& given) {
  if (!given.empty()) return {resolve_mount_point(given)};
  const std::array<std::optional<std::string>, 6> candidates{variable("SLURM_TMPDIR"),
                                                             variable("LSF_JOB_TMPDIR"),
                                                             variable("TMPDIR"),
                                                             "/tmp",
                                                             "/var/tmp",
                                                             "/dev/shm"};
  std::vector<fs::path> folders;
  for (const auto& candidate : candidates) {
    std::error_code error;
    fs::path folder = candidate ? fs::canonical(*candidate, error) : fs::path();
    if (!folder.empty() && std::ranges::count(folders, folder) == 0) folders.push_back(std::move(folder));
  }
  return folders;
}

std::vector<fs::path> find_dead_caches(const std::string& given) {
  std::vector<fs::path> caches;
  std::error_code error;
  for (const fs::path& scratch : scratch_folders(given)) {
    if (!fs::exists(scratch / fmt::format("cistern-{}", ::geteuid()), error)) continue;
    for (const auto& item : fs::directory_iterator(private_folder(scratch).value_or(""), error)) {
      const fs::path cache = item.path() / "cistern-cache";
      if (fs::exists(cache / "residence", error) && !is_locked(cache / "format")) caches.push_back(item);
    }
  }
  return caches;
}

std::string main_cache_of(const std::string& given) {
  std::error_code error;
  for (const fs::path folder : {given, given.substr(0, given.rfind(':'))}) {
    const fs::path main = fs::read_symlink(folder / "cistern-cache" / kMainCacheLink, error);
    if (!error) return main;
  }
  return given;
}

bool is_locked(const fs::path& file) {
  const UniqueFd opened(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return opened && ::flock(opened.get(), LOCK_EX | LOCK_NB) != 0;
}

}  // namespace cistern
