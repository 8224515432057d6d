#include "daemon/cache/cache_choice.hpp"

#include <sys/stat.h>

#include "daemon/cache/cache_partitions.hpp"
#include "daemon/cache/cache_registry.hpp"
#include "daemon/cache/idle_caches.hpp"
#include "daemon/cache/node_environment.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/host/job_processes.hpp"
#include "transport/base/path.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// Where a named cache goes that an earlier attempt of the job has left undrained.
constexpr std::string_view kEarlierAttempt = "attempt-";

// Each has taken its default size from the same free space, without what it will share with other jobs.
void share_devices(const std::vector<CacheOption>& asked, std::vector<CacheDirectory>& caches) {
  std::map<dev_t, std::vector<CacheDirectory*>> by_device;
  for (size_t index = 0; index < caches.size(); ++index) {
    if (struct stat status{}; !asked[index].size && ::stat(caches[index].path().c_str(), &status) == 0)
      by_device[status.st_dev].push_back(&caches[index]);
  }
  const std::vector<RegisteredCache> others = registered_caches();
  for (const auto& [device, sharers] : by_device) {
    uint64_t reusable = 0;
    for (const RegisteredCache& other : others)
      reusable += other.is_live && other.device == device ? other.used : 0;
    if (sharers.size() == 1 && reusable == 0) continue;
    for (const CacheDirectory* const cache : sharers) reusable += space_taken_in(cache->data());
    const uint64_t size =
        default_cache_size(sharers.front()->path(), reusable).value_or(sharers.front()->size());
    for (CacheDirectory* const cache : sharers) cache->set_size(size / sharers.size());
  }
}

// The other step or attempt that has left it undrained, if any.
std::optional<std::string> sibling_in(const CacheDirectory& cache, const MountOptions& options,
                                      const filesystem::path& backing) {
  const CacheOwner owner = cache.cache_owner().value_or(std::nullopt).value_or(CacheOwner());
  return options.is_earlier_attempt(owner.job()) && owner.backing() == backing ? std::optional(owner.job())
                                                                               : std::nullopt;
}

// Each step has a folder of its own, since steps may run at once and their writes must stay apart.
Result<filesystem::path> prepare_default_cache(const MountOptions& options,
                                               const filesystem::path& mount_point,
                                               const filesystem::path& backing) {
  LET(const filesystem::path scratch, find_local_scratch(options.scratch, {backing, mount_point}));
  clear_old_files(scratch);
  if (const auto bootstrap = private_folder("/tmp"); bootstrap && *bootstrap != scratch)
    clear_old_files(*bootstrap);
  filesystem::path folder = scratch / key_of(fmt::format("{}\n{}\n{}\n{}", mount_point.native(),
                                                         backing.native(), options.job, options.view));
  if (options.launch.stay.empty()) return folder;
  LET(const CacheDirectory cache, CacheDirectory::open(folder, kSmallestCache));
  std::error_code error;
  // Those of an allocation that has ended are still there if other jobs read them. A killed one has not
  // listed all that it has, and is of more use where it is.
  for (const bool is_own_stay : {true, false}) {
    for (const auto& other : filesystem::directory_iterator(scratch, error)) {
      if (cache.lasting_id()) break;
      const auto earlier = open_if_idle(other);
      if (earlier && earlier->is_of_store(backing) &&
          (is_own_stay
               ? earlier->stay() == options.launch.stay
               : !earlier->cache_owner().value_or(CacheOwner()) && !has_process_with(earlier->stay())))
        cache.take_chunks_from(*earlier);
    }
  }
  TRY(cache.make_lasting_for(options.launch.stay, backing));
  return folder;
}

// So that it can be recovered beside this job, which goes on with what it had read.
Result<> set_earlier_attempt_aside(const filesystem::path& folder, const MountOptions& options,
                                   const filesystem::path& backing) {
  auto cache = options.may_be_requeued ? open_if_idle(folder) : std::nullopt;
  if (!cache || !sibling_in(*cache, options, backing)) return {};
  LET(const filesystem::path aside, cache->set_aside(kEarlierAttempt));
  cache.reset();
  LET(const CacheDirectory earlier, CacheDirectory::open(aside, kSmallestCache));
  LET(const CacheDirectory fresh, CacheDirectory::open(folder, kSmallestCache));
  fresh.take_chunks_from(earlier);
  return {};
}

}  // namespace

Result<std::vector<CacheDirectory>> open_caches(const MountOptions& options,
                                                const filesystem::path& mount_point,
                                                const filesystem::path& backing) {
  std::vector<filesystem::path> paths;
  std::vector<filesystem::path> named;
  for (const CacheOption& asked : options.caches) {
    LET(const filesystem::path folder, asked.folder.empty()
                                           ? prepare_default_cache(options, mount_point, backing)
                                           : filesystem::path(asked.folder));
    const filesystem::path path = resolve_mount_point(folder);
    if (is_within(path, backing) || is_within(path, mount_point)) {
      return fail(
          EINVAL,
          "the cache {} is inside the backing directory or the mount point; name a local folder outside both",
          printable(folder.native()));
    }
    if (std::ranges::count(paths, path) > 0)
      return fail(EINVAL, "the cache {} is named twice; give each --cache a folder of its own",
                  printable(folder.native()));
    paths.push_back(path);
    if (!asked.folder.empty()) named.push_back(path);
  }
  LET(const CachePartition partition, choose_cache_partition(named, options, mount_point, backing));
  std::vector<CacheDirectory> caches;
  for (const CacheOption& asked : options.caches) {
    const filesystem::path path =
        partition_in(paths.at(caches.size()), asked.folder.empty() ? 1 : partition.number);
    if (!asked.folder.empty()) TRY(set_earlier_attempt_aside(path, options, backing));
    LET(CacheDirectory cache, CacheDirectory::open(path, asked.size));
    if (!asked.folder.empty()) TRY(cache.make_lasting());
    caches.push_back(std::move(cache));
  }
  share_devices(options.caches, caches);
  return caches;
}

std::multimap<std::string, filesystem::path> caches_of_earlier_attempts(const NodeEnvironment& environment,
                                                                        const MountOptions& options) {
  std::vector<filesystem::path> folders = find_dead_caches(options.scratch);
  std::error_code error;
  for (const CacheDirectory* const tier : environment.tiers()) {
    for (const auto& item : filesystem::directory_iterator(tier->path().parent_path(), error)) {
      if (item.path().filename().native().starts_with(kEarlierAttempt)) folders.push_back(item);
    }
  }
  std::multimap<std::string, filesystem::path> by_job;
  for (const filesystem::path& folder : folders) {
    const auto cache = open_if_idle(folder);
    const auto job = cache ? sibling_in(*cache, options, environment.backing_path) : std::nullopt;
    if (job) by_job.emplace(*job, folder);
  }
  return by_job;
}

}  // namespace cistern::daemon
