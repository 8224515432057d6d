#include "daemon/startup/preflight.hpp"

#include <thread>

#include "daemon/cache/cache_choice.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/startup/host_mount.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/startup/roll_call.hpp"
#include "daemon/text/words.hpp"
#include "transport/base/path.hpp"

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

filesystem::path default_job_directory(const MountOptions& options, const NodeEnvironment& environment) {
  if (options.nodes == 1 && options.job == kNamelessJob) return environment.cache.job();
  const filesystem::path place = usable_meeting_place(environment.backing_path);
  const bool is_usable =
      ::access(environment.backing_path.c_str(), W_OK) == 0 || ::access(place.c_str(), W_OK) == 0;
  return !is_usable && options.nodes == 1 ? environment.cache.job() : place / options.job;
}

}  // namespace

filesystem::path usable_meeting_place(const filesystem::path& backing) {
  const auto places = meeting_places(backing);
  if (::access(backing.c_str(), W_OK) == 0 || ::access(places.front().c_str(), W_OK) == 0)
    return places.front();
  std::error_code ignored;
  filesystem::create_directories(places.back(), ignored);
  return places.back();
}

void describe_setup(const NodeEnvironment& environment, const MountOptions& options, SetupNote& setup) {
  setup.set_mount_point(environment.mount_point);
  setup.set_backing(environment.backing_path);
  for (const CacheDirectory* const tier : environment.tiers()) {
    SetupNote::Cache& cache = *setup.add_caches();
    cache.set_folder(tier->path().parent_path());
    cache.set_size(tier->size());
    cache.set_is_sized_by_user(tier->headroom() == 0);
  }
  setup.set_main_tier(environment.main_tier);
  setup.set_job_directory(environment.job_directory);
  setup.set_nodes(options.nodes);
  setup.set_rank(options.rank);
}

Result<NodeEnvironment> resume_environment(MountOptions& options, const SetupNote& setup) {
  options.nodes = setup.nodes();
  options.rank = setup.rank();
  if (!options.job_dir.empty()) options.job_dir = setup.job_directory();
  LET(Backing backing, Backing::open(setup.backing()));
  std::vector<CacheDirectory> caches;
  for (const SetupNote::Cache& known : setup.caches()) {
    LET(CacheDirectory cache, CacheDirectory::open(known.folder(), known.size()));
    cache.set_sized_by_user(known.is_sized_by_user());
    caches.push_back(std::move(cache));
  }
  const auto main = caches.begin() + setup.main_tier();
  NodeEnvironment environment{setup.mount_point(), setup.backing(),       std::move(backing),
                              std::move(*main),    setup.job_directory(), this_machine()};
  caches.erase(main);
  environment.main_tier = setup.main_tier();
  environment.further_caches = std::move(caches);
  environment.self.set_resumes(true);
  TRY(attach_cache(environment, options));
  return environment;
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
  if (!options.scratch.empty()) options.scratch = resolve_mount_point(options.scratch);
  if ((is_within(options.job_dir, mount_point) && !options.in_place) || options.job_dir == backing_path) {
    return fail(
        EINVAL,
        "the job directory {} is the backing directory or inside the mount point; name a folder of its own",
        printable(options.job_dir));
  }
  if (!options.coordinate.empty() && !options.in_place &&
      is_within(resolve_mount_point(options.coordinate), mount_point))
    return fail(EINVAL, "--coordinate: {} is inside the mount point; name it by its path on the store",
                printable(options.coordinate));
  LET(std::vector<CacheDirectory> caches, open_caches(options, mount_point, backing_path));
  auto main = std::ranges::find_if(caches, outlasts_reboot, &CacheDirectory::path);
  if (main == caches.end()) main = caches.begin();
  NodeEnvironment environment{mount_point,      backing_path,    std::move(*backing),
                              std::move(*main), options.job_dir, this_machine()};

  environment.main_tier = main - caches.begin();
  caches.erase(main);
  environment.further_caches = std::move(caches);
  if (options.job_dir.empty()) environment.job_directory = default_job_directory(options, environment);
  TRY(take_roll_call(options, environment.job_directory));
  TRY(attach_cache(environment, options));
  return environment;
}

}  // namespace cistern::daemon
