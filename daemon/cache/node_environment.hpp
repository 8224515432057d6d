#pragma once

#include "daemon/cache/cache_directory.hpp"
#include "daemon/options/options.hpp"
#include "fs/backing/backing.hpp"
#include "meta/cluster/bootstrap.hpp"

namespace cistern::daemon {

// What must be opened, and may be refused, before a node can be put together.
struct NodeEnvironment {
  std::filesystem::path mount_point;
  std::filesystem::path backing_path;
  Backing backing;
  // The one that has the journal, and a name for each blob.
  CacheDirectory cache;
  std::filesystem::path job_directory;
  // Without an address.
  Member self;
  RecoveryInfo recovery_info;
  // See Settings.
  bool hides_owners = false;

  // The others, and the place of `cache` among them, as the user named them.
  std::vector<CacheDirectory> further_caches;
  size_t main_tier = 0;

  [[nodiscard]] std::vector<const CacheDirectory*> tiers() const;
  // The one that has the log.
  [[nodiscard]] const CacheDirectory& first_cache() const { return *tiers().front(); }
  // Whether written bytes are as safe there as in `cache`.
  [[nodiscard]] bool may_take_writes(const CacheDirectory& further) const;
  // Completes `self`.
  void identify(const CacheOwner& cache_owner);
};

// What the cache's last daemon has left, if it did not end well.
struct PreviousRun {
  CacheOwner cache_owner;
  // That job's latest epoch, if its job directory still has that. Without members if it is over for this
  // cache.
  std::optional<Epoch> epoch;
  // The epoch as of which the cache has a whole journal, if it has.
  std::optional<Epoch> journal_epoch;
  Seq last_seq = 0;
  bool holds_data = false;

  // The job has got along without this cache, or never needed it.
  [[nodiscard]] bool is_worthless() const;
  [[nodiscard]] RecoveryInfo recovery_info() const { return {true, journal_epoch.has_value(), last_seq}; }
};

// Empty after a clean end. EBADMSG if the journal can't be read.
Result<std::optional<PreviousRun>> find_previous_run(const CacheDirectory& cache);

// Where a job is recovered whose own job directory has gone.
std::filesystem::path recovery_directory(const CacheOwner& cache_owner);

// Readies the cache for a daemon of the job in `environment.job_directory`, and sets `recovery_info` and the
// rest of `self`. What it holds of that job is kept. EEXIST, untouched, if it holds undrained data of
// another.
Result<> attach_cache(NodeEnvironment& environment, const MountOptions& options);

// The host's name, and what changes when it restarts.
Member this_machine();

}  // namespace cistern::daemon
