#include "daemon/startup/preflight.hpp"

#include <thread>

#include "daemon/cache/scratch.hpp"
#include "daemon/startup/host_mount.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/startup/roll_call.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

Result<> claim_mount_point(const MountOptions& options, const filesystem::path& mount_point,
                           const filesystem::path& backing, ControlEndpoint& endpoint) {
  auto claimed = endpoint.claim();
  // A daemon that has just been killed may have yet to let go.
  for (const Instant deadline = Clock::now() + 2s; failed_with(claimed, EBUSY) && Clock::now() < deadline;
       claimed = endpoint.claim())
    std::this_thread::sleep_for(10ms);
  if (claimed && options.view.empty()) clear_dead_mount(mount_point);
  if (!options.in_place) TRY(check_mount_point(mount_point, backing, !options.view.empty()));
  if (!failed_with(claimed, EBUSY)) return claimed;
  return fail(EADDRINUSE,
              "the mount point {0} is busy: another daemon is starting or draining there; wait for it with "
              "`cistern unmount {0}`",
              printable(mount_point.native()));
}

Result<filesystem::path> default_cache(const MountOptions& options, const filesystem::path& mount_point,
                                       const filesystem::path& backing) {
  LET(const filesystem::path scratch, find_local_scratch(options.scratch, {backing, mount_point}));
  clear_old_files(scratch);
  if (const auto bootstrap = private_folder("/tmp"); bootstrap && *bootstrap != scratch)
    clear_old_files(*bootstrap);
  return scratch / key_of(fmt::format("{}\n{}\n{}\n{}", mount_point.native(), backing.native(), options.job,
                                      options.view));
}

// Each has taken its default size from the same free space.
void share_devices(const std::vector<CacheOption>& asked, std::vector<CacheDirectory>& caches) {
  std::map<dev_t, std::vector<CacheDirectory*>> by_device;
  for (size_t index = 0; index < caches.size(); ++index) {
    if (struct stat status{}; !asked[index].size && ::stat(caches[index].path().c_str(), &status) == 0)
      by_device[status.st_dev].push_back(&caches[index]);
  }
  for (const auto& [device, sharers] : by_device) {
    if (sharers.size() == 1) continue;
    uint64_t reusable = 0;
    for (const CacheDirectory* const cache : sharers) reusable += space_taken_in(cache->data());
    const uint64_t size =
        default_cache_size(sharers.front()->path(), reusable).value_or(sharers.front()->size());
    for (CacheDirectory* const cache : sharers) cache->set_size(size / sharers.size());
  }
}

Result<std::vector<CacheDirectory>> open_caches(const MountOptions& options,
                                                const filesystem::path& mount_point,
                                                const filesystem::path& backing) {
  std::vector<CacheDirectory> caches;
  std::set<filesystem::path> paths;
  for (const CacheOption& asked : options.caches) {
    LET(const filesystem::path folder,
        asked.folder.empty() ? default_cache(options, mount_point, backing) : filesystem::path(asked.folder));
    const filesystem::path path = resolve_mount_point(folder);
    if (is_within(path, backing) || is_within(path, mount_point)) {
      return fail(
          EINVAL,
          "the cache {} is inside the backing directory or the mount point; name a local folder outside both",
          printable(folder.native()));
    }
    if (!paths.insert(path).second)
      return fail(EINVAL, "the cache {} is named twice; give each --cache a folder of its own",
                  printable(folder.native()));
    LET(CacheDirectory cache, CacheDirectory::open(path, asked.size));
    // The default is keyed by the job, so no other would find it.
    if (!asked.folder.empty()) TRY(cache.make_lasting());
    caches.push_back(std::move(cache));
  }
  share_devices(options.caches, caches);
  return caches;
}

filesystem::path default_job_directory(const MountOptions& options, const NodeEnvironment& environment) {
  if (options.nodes == 1 && options.job == kNamelessJob) return environment.cache.job();
  const filesystem::path place = usable_meeting_place(environment.backing_path);
  const bool is_usable =
      ::access(environment.backing_path.c_str(), W_OK) == 0 || ::access(place.c_str(), W_OK) == 0;
  return !is_usable && options.nodes == 1 ? environment.cache.job() : place / options.job;
}

}  // namespace

std::vector<filesystem::path> meeting_places(const filesystem::path& backing) {
  std::vector places{backing / ".cistern"};
  if (const auto home = variable("HOME"))
    places.push_back(filesystem::path(*home) / ".cistern" / key_of(backing.native()));
  return places;
}

filesystem::path usable_meeting_place(const filesystem::path& backing) {
  const auto places = meeting_places(backing);
  if (::access(backing.c_str(), W_OK) == 0 || ::access(places.front().c_str(), W_OK) == 0)
    return places.front();
  std::error_code ignored;
  filesystem::create_directories(places.back(), ignored);
  return places.back();
}

Result<NodeEnvironment> run_preflight(MountOptions& options, const filesystem::path& mount_point,
                                      ControlEndpoint& endpoint) {
  TRY(check_descriptor_limit());
  auto backing = Backing::open(options.backing);
  if (!backing) {
    return fail(backing.error(),
                "can't open the backing directory {}: {}; name a directory that exists and that you can read",
                printable(options.backing), backing.error().text());
  }
  const filesystem::path backing_path = resolve_mount_point(options.backing);
  TRY(claim_mount_point(options, mount_point, backing_path, endpoint));
  if (!options.job_dir.empty()) options.job_dir = resolve_mount_point(options.job_dir);
  if ((is_within(options.job_dir, mount_point) && !options.in_place) || options.job_dir == backing_path) {
    return fail(
        EINVAL,
        "the job directory {} is the backing directory or inside the mount point; name a folder of its own",
        printable(options.job_dir));
  }
  LET(std::vector<CacheDirectory> caches, open_caches(options, mount_point, backing_path));
  auto main = std::ranges::find_if(caches, outlasts_reboot, &CacheDirectory::path);
  if (main == caches.end()) main = caches.begin();
  NodeEnvironment environment{mount_point,      backing_path,    std::move(*backing),
                              std::move(*main), options.job_dir, this_machine()};
  environment.self.set_read_only(options.read_only);
  environment.main_tier = main - caches.begin();
  caches.erase(main);
  environment.further_caches = std::move(caches);
  if (options.job_dir.empty()) environment.job_directory = default_job_directory(options, environment);
  TRY(take_roll_call(options, environment.job_directory));
  TRY(attach_cache(environment, options));
  return environment;
}

}  // namespace cistern::daemon
