#include "daemon/cache/cache_partitions.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <thread>

#include "daemon/cache/cache_registry.hpp"
#include "daemon/cache/idle_caches.hpp"
#include "daemon/cache/node_environment.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/default_caches.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// What a partition is to the mount that chooses, from the best to the worst.
enum class PartitionState { kOwn, kOwnJobs, kFree, kUndrained, kInUse };

PartitionState state_of(const filesystem::path& folder, const MountOptions& options,
                        const filesystem::path& mount_point, const filesystem::path& backing) {
  const auto known = CacheDirectory::owner_in(folder);
  const CacheOwner owner = known.value_or(std::nullopt).value_or(CacheOwner());
  const bool is_own_job = owner.job() == options.job && owner.backing() == backing &&
                          (options.job_dir.empty() || owner.job_directory() == options.job_dir);
  const bool is_own = is_own_job && owner.rank() == options.rank;

  // Its daemon has just been killed, and has yet to let go.
  if (is_cache_in_use(folder))
    return is_own && owner.mount_point() == mount_point ? PartitionState::kOwn : PartitionState::kInUse;
  if (is_own) return PartitionState::kOwn;
  if (owner.backing() == backing && (is_own_job || options.is_earlier_attempt(owner.job())))
    return PartitionState::kOwnJobs;
  if (known && !*known) return PartitionState::kFree;
  // It would lose what its killed daemon had yet to list.
  if (is_wanted(folder)) return PartitionState::kInUse;

  const auto cache = open_if_idle(folder);
  const auto left = cache ? find_previous_run(*cache) : fail(EBUSY);
  return left && (!*left || (*left)->is_worthless()) ? PartitionState::kFree : PartitionState::kUndrained;
}

}  // namespace

Result<CachePartition> choose_cache_partition(const std::vector<filesystem::path>& named,
                                              const MountOptions& options,
                                              const filesystem::path& mount_point,
                                              const filesystem::path& backing) {
  if (named.empty()) return CachePartition();
  std::error_code error;
  filesystem::create_directories(named.front(), error);
  CachePartition partition{.turn =
                               UniqueFd(::open(named.front().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC))};
  // Without its turn, it may choose what another is just taking, and is then refused.
  for (Backoff backoff(1ms, 50ms); ::flock(partition.turn.get(), LOCK_EX | LOCK_NB) != 0 &&
                                   errno == EWOULDBLOCK && backoff.total() < 10s;)
    std::this_thread::sleep_for(backoff.next());

  std::vector<PartitionState> states;
  std::vector<uint64_t> cached;
  for (bool is_new = false; !is_new && states.size() < kMaxCachePartitions;) {
    // Only one of a node's caches names its job.
    PartitionState best = PartitionState::kFree;
    PartitionState worst = PartitionState::kOwn;
    is_new = true;
    for (const filesystem::path& one : named) {
      const filesystem::path folder = partition_in(one, states.size() + 1);
      if (!filesystem::exists(folder / CacheDirectory::kName, error)) continue;
      const PartitionState state = state_of(folder, options, mount_point, backing);
      best = std::min(best, state);
      worst = std::max(worst, state);
      is_new = false;
    }
    cached.push_back(space_taken_in(CacheDirectory::data_in(partition_in(named.front(), states.size() + 1))));
    states.push_back(best < PartitionState::kFree || is_new ? best : worst);
  }
  auto chosen = std::ranges::min_element(states);
  for (auto other = chosen; other != states.end(); ++other) {
    if (*other == *chosen && cached.at(other - states.begin()) > cached.at(chosen - states.begin()))
      chosen = other;
  }
  // Where one job follows another, the user must hear of what a dead one has left.
  if (*chosen >= PartitionState::kFree && states.front() == PartitionState::kUndrained &&
      std::ranges::count(states, PartitionState::kInUse) == 0)
    return partition;
  if (*chosen > PartitionState::kFree) {
    return fail(EBUSY,
                "{} other jobs use the cache {}, or have left undrained data there; name another --cache",
                kMaxCachePartitions, printable(named.front().native()));
  }
  partition.number = chosen - states.begin() + 1;
  return partition;
}

}  // namespace cistern::daemon
