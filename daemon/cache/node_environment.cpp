#include "daemon/cache/node_environment.hpp"

#include <algorithm>
#include <fstream>

#include "daemon/cache/scratch.hpp"
#include "meta/journal/journal.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

bool serves_same_job(const CacheOwner& one, const CacheOwner& other) {
  return one.job_directory() == other.job_directory() && one.rank() == other.rank() &&
         one.nodes() == other.nodes() && one.backing_inode() == other.backing_inode();
}

// Whether the job has ended on a journal that may be older than what this cache holds.
bool may_have_missed(const Epoch& epoch, const PreviousRun& previous_run) {
  return epoch.members().empty() && epoch.planted() > 0 &&
         (!previous_run.journal_epoch || previous_run.journal_epoch->number() > epoch.planted());
}

// It was killed just after the job had let it go.
bool has_left(const Epoch& epoch, const PreviousRun& previous_run) {
  return epoch.job() == previous_run.cache_owner.job_id() && epoch.planted() == 0 &&
         !mentions(epoch, previous_run.cache_owner.cache()) &&
         epoch.number() > previous_run.journal_epoch.value_or(Epoch()).number();
}

bool is_holder(const Epoch& epoch, const CacheOwner& cache_owner) {
  const Member* const member = find_member(epoch, Rank{cache_owner.rank()});
  return member != nullptr && member->cache() == cache_owner.cache() &&
         holds_journal(epoch, cache_owner.rank());
}

Failure holds_undrained_data(const CacheDirectory& cache) {
  return fail(
      EEXIST,
      "the cache {} holds undrained data of another mount whose daemon died, and is left untouched; drain "
      "it with `cistern recover --cache {}`, or use another --cache",
      printable(cache.path().native()), printable(cache.path().parent_path().native()));
}

Result<> clear_further_caches(const NodeEnvironment& environment) {
  for (const CacheDirectory* const tier : environment.tiers()) TRY(tier->sweep_writes(environment.cache));
  for (const CacheDirectory& further : environment.further_caches) {
    LET(const auto previous_run, find_previous_run(further));
    if (previous_run && !previous_run->is_worthless() && previous_run->holds_data)
      return holds_undrained_data(further);
    further.clear();
    TRY(further.prepare());
    if (environment.may_take_writes(further)) TRY(further.prepare_writes());
  }
  for (const CacheDirectory* const tier : environment.tiers()) tier->point_to(environment.cache);
  return {};
}

}  // namespace

std::vector<const CacheDirectory*> NodeEnvironment::tiers() const {
  std::vector<const CacheDirectory*> all;
  all.reserve(further_caches.size() + 1);
  for (const CacheDirectory& further : further_caches) all.push_back(&further);
  all.insert(all.begin() + static_cast<ptrdiff_t>(main_tier), &cache);
  return all;
}

bool NodeEnvironment::may_take_writes(const CacheDirectory& further) const {
  return further.lasting_id() && outlasts_reboot(further.path()) == outlasts_reboot(cache.path());
}

void NodeEnvironment::identify(const CacheOwner& cache_owner) {
  self.set_rank(cache_owner.rank());
  self.set_cache(cache_owner.cache());
  self.set_start(cache_owner.start());
  self.set_cache_folder(cache.path().parent_path());
  self.set_placement_id(cache.lasting_id().value_or(0));
  self.clear_capacity();
  for (const CacheDirectory* const tier : tiers()) self.set_capacity(self.capacity() + tier->size_for_data());
  self.set_inherits(std::ranges::any_of(tiers(), &CacheDirectory::has_chunks));
}

bool PreviousRun::is_worthless() const {
  if (epoch && epoch->members().empty()) return true;
  // Other nodes may still be waiting for a journal, even one with no records.
  const bool is_awaited = epoch && journal_epoch && cache_owner.nodes() > 1 && is_holder(*epoch, cache_owner);
  return !holds_data && !is_awaited;
}

filesystem::path recovery_directory(const CacheOwner& cache_owner) {
  const std::string suffix = fmt::format(".recovery-{:x}", cache_owner.job_id());
  const std::string& own = cache_owner.job_directory();
  return own.ends_with(suffix) ? own : own + suffix;
}

Result<std::optional<PreviousRun>> find_previous_run(const CacheDirectory& cache) {
  LET(const auto cache_owner, cache.cache_owner());
  if (!cache_owner) return std::nullopt;
  PreviousRun previous_run{*cache_owner};
  std::error_code error;
  if (filesystem::exists(cache.journal(), error)) {
    const auto journal = Journal::open(cache.journal(), size_t{1} << 20U);
    if (!journal) {
      const bool is_damaged = failed_with(journal, EBADMSG);
      return fail(journal.error(), "can't read the journal in {}: {}; {}", printable(cache.path().native()),
                  journal.error().text(),
                  is_damaged
                      ? "use another --cache, or drain what can be saved with `cistern recover --give-up`"
                      : "mend that, or use another --cache");
    }
    if (Epoch epoch = journal->epoch(); epoch.number() > 0) previous_run.journal_epoch = std::move(epoch);
    if (previous_run.journal_epoch) previous_run.cache_owner.set_job_id(previous_run.journal_epoch->job());
    previous_run.last_seq = journal->last_seq();
    previous_run.holds_data = !journal->pending().empty();
  }
  // The journal that says which of these have drained may be elsewhere.
  if (cache_owner->nodes() > 1 || !previous_run.journal_epoch)
    previous_run.holds_data = previous_run.holds_data || cache.has_blobs();

  for (const filesystem::path& directory :
       {filesystem::path(cache_owner->job_directory()), recovery_directory(previous_run.cache_owner)}) {
    LET(Epoch epoch, JobDirectory::inspect(directory));
    if (has_left(epoch, previous_run)) previous_run.epoch.emplace();
    if (previous_run.epoch || !mentions(epoch, cache_owner->cache()) || may_have_missed(epoch, previous_run))
      continue;
    previous_run.epoch = std::move(epoch);
    previous_run.cache_owner.set_job_directory(directory);
  }
  LET(Epoch last, JobDirectory::inspect(cache_owner->job_directory(), previous_run.cache_owner.job_id()));
  if (previous_run.epoch || std::ranges::count(last.lost(), cache_owner->cache(), &Member::cache) == 0)
    return previous_run;
  // Its job went on without it, and has drained some or all of what this journal holds.
  previous_run.journal_epoch.reset();
  if (last.members().empty()) previous_run.epoch = std::move(last);
  return previous_run;
}

Result<> attach_cache(NodeEnvironment& environment, const MountOptions& options) {
  const CacheDirectory& cache = environment.cache;
  CacheOwner now;
  now.set_rank(options.rank);
  now.set_nodes(options.nodes);
  now.set_copies(options.copies_wanted());
  now.set_backing(environment.backing_path);
  now.set_backing_inode(environment.backing.inode_number());
  now.set_mount_point(environment.mount_point);
  now.set_job(options.job);
  now.set_job_directory(environment.job_directory);
  now.set_listen(options.listen);
  now.set_peer_timeout_seconds(options.peer_timeout_seconds);
  now.set_cache_size(cache.size());

  LET(const auto previous_run, find_previous_run(cache));
  const bool goes_on = previous_run && previous_run->epoch && !previous_run->epoch->members().empty() &&
                       serves_same_job(previous_run->cache_owner, now);
  // The kernel knows the job's files by the ids in the journal.
  const bool resumes = environment.self.resumes();
  if (resumes && !goes_on) return fail(ESHUTDOWN, "its job has ended, or the job directory has gone");
  const bool is_bound = previous_run && (resumes || !previous_run->is_worthless());
  if (is_bound && !goes_on && previous_run->holds_data) return holds_undrained_data(cache);
  TRY(clear_further_caches(environment));
  if (is_bound && goes_on) environment.recovery_info = previous_run->recovery_info();
  if (goes_on) now.set_job_id(previous_run->cache_owner.job_id());
  if (!environment.recovery_info.bound) cache.clear();
  // By its id, the job knows at once that the last daemon is dead.
  const bool keeps_id = goes_on && (is_bound || options.nodes > 1);
  now.set_cache(keeps_id ? previous_run->cache_owner.cache() : random_number() | 1U);
  now.set_start(keeps_id ? previous_run->cache_owner.start() + 1 : 1);

  TRY(cache.prepare());
  environment.identify(now);
  environment.self.set_read_only(options.read_only);
  environment.self.set_failure_domain(options.failure_domain);
  return cache.set_cache_owner(now);
}

Member this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  Member machine;
  machine.set_host(host_name());
  machine.set_boot(stable_hash({}, boot));
  return machine;
}

}  // namespace cistern::daemon
