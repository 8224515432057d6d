#pragma once

#include "daemon/cache/cache_directory.hpp"
#include "daemon/options/options.hpp"
#include "fs/backing/backing.hpp"
#include "meta/cluster/meeting.hpp"

namespace cistern {

// What must be opened, and may be refused, before a node can be put together.
struct Premises {
  std::filesystem::path mount_point;
  std::filesystem::path backing_path;
  Backing backing;
  // The one that has the journal and the writes.
  CacheDirectory cache;
  std::filesystem::path job_directory;
  // Without an address.
  Member self;
  Heritage heritage;
  // See Settings.
  bool hides_owners = false;

  // Those that only hold what was read, and the place of `cache` among them, as the user named them.
  std::vector<CacheDirectory> further_caches;
  size_t main_tier = 0;

  [[nodiscard]] std::vector<const CacheDirectory*> tiers() const;
  // The one that has the log.
  [[nodiscard]] const CacheDirectory& first_cache() const { return *tiers().front(); }
  // Completes `self`.
  void identify(const Residence& residence);
};

// What the cache's last daemon has left, if it did not end well.
struct Legacy {
  Residence residence;
  // That job's latest epoch, if its job directory still has that. Without members if it is over for this
  // cache.
  std::optional<Epoch> epoch;
  // The epoch as of which the cache has a whole journal, if it has.
  std::optional<Epoch> journal_epoch;
  Seq last_seq = 0;
  bool holds_data = false;

  // The job has got along without this cache, or never needed it.
  [[nodiscard]] bool is_worthless() const;
  [[nodiscard]] Heritage heritage() const { return {true, journal_epoch.has_value(), last_seq}; }
};

// Empty after a clean end. EBADMSG if the journal can't be read.
Result<std::optional<Legacy>> find_legacy(const CacheDirectory& cache);

// Where a job is recovered whose own job directory has gone.
std::filesystem::path recovery_directory(const Residence& residence);

// Readies the cache for a daemon of the job in `premises.job_directory`, and sets `heritage` and the rest of
// `self`. What it holds of that job is kept. EEXIST, untouched, if it holds undrained data of another.
Result<> move_in(Premises& premises, const MountOptions& options);

// The host's name, and what changes when it restarts.
Member this_machine();

}  // namespace cistern
