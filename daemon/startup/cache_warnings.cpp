#include "daemon/startup/cache_warnings.hpp"

#include "daemon/cache/idle_caches.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/text/sizes.hpp"

namespace cistern::daemon {

std::vector<std::string> warn_of_caches(const NodeEnvironment& environment) {
  std::vector<std::string> lines;
  for (const CacheDirectory* const cache : environment.tiers()) {
    const std::string name = printable(cache->path().parent_path().native());
    if (!local_file_system(cache->path())) {
      lines.push_back(
          fmt::format("the cache {} seems to be on a shared file system, where it gains nothing; name a "
                      "local disk with --cache or --scratch",
                      name));
    }
    for (const auto& other : partitions_in(named_folder_of(cache->path().parent_path()))) {
      const auto dead = was_left_by_dead_daemon(other) ? open_if_idle(other) : std::nullopt;
      const auto left = dead ? find_previous_run(*dead).value_or(std::nullopt) : std::nullopt;
      if (left && !left->is_worthless())
        lines.push_back(
            fmt::format("a killed job has left undrained data in {0}; run `cistern recover --cache {0}`",
                        printable(other.native())));
    }
    std::error_code error;
    // A file system in memory may report no size.
    if (const uint64_t disk = std::filesystem::space(cache->path(), error).capacity;
        disk > 0 && cache->size() > disk) {
      lines.push_back(
          fmt::format("the cache {} is to take {}, but its whole disk has {}, and will fill up; give it a "
                      "smaller size, or none",
                      name, format_size(cache->size()), format_size(disk)));
    }
  }
  return lines;
}

}  // namespace cistern::daemon
