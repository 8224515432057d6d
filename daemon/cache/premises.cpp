#include "daemon/cache/premises.hpp"

#include <algorithm>
#include <fstream>

#include "meta/journal/ledger.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

bool serves_same_job(const Residence& one, const Residence& other) {
  return one.job_directory() == other.job_directory() && one.rank() == other.rank() &&
         one.nodes() == other.nodes() && one.backing_inode() == other.backing_inode();
}

// Whether the job has ended on a journal that may be older than what this cache holds.
bool may_have_missed(const Epoch& epoch, const Legacy& legacy) {
  return epoch.members().empty() && epoch.planted() > 0 &&
         (!legacy.journal_epoch || legacy.journal_epoch->number() > epoch.planted());
}

// It was killed just after the job had let it go.
bool has_left(const Epoch& epoch, const Legacy& legacy) {
  return epoch.job() == legacy.residence.job_id() && epoch.planted() == 0 &&
         !mentions(epoch, legacy.residence.cache()) &&
         epoch.number() > legacy.journal_epoch.value_or(Epoch()).number();
}

bool is_holder(const Epoch& epoch, const Residence& residence) {
  const Member* const member = find_member(epoch, Rank{residence.rank()});
  return member != nullptr && member->cache() == residence.cache() && holds_journal(epoch, residence.rank());
}

Failure holds_undrained_data(const CacheDirectory& cache) {
  return fail(
      EEXIST,
      "the cache {} holds undrained data of another mount whose daemon died, and is left untouched; drain "
      "it with `cistern recover --cache {}`, or use another --cache",
      printable(cache.path().native()), printable(cache.path().parent_path().native()));
}

Result<> clear_further_caches(const Premises& premises) {
  for (const CacheDirectory& further : premises.further_caches) {
    LET(const auto legacy, find_legacy(further));
    if (legacy && !legacy->is_worthless() && legacy->holds_data) return holds_undrained_data(further);
    further.clear();
    TRY(further.prepare());
  }
  for (const CacheDirectory* const tier : premises.tiers()) tier->point_to(premises.cache);
  return {};
}

}  // namespace

std::vector<const CacheDirectory*> Premises::tiers() const {
  std::vector<const CacheDirectory*> all;
  all.reserve(further_caches.size() + 1);
  for (const CacheDirectory& further : further_caches) all.push_back(&further);
  all.insert(all.begin() + static_cast<ptrdiff_t>(main_tier), &cache);
  return all;
}

void Premises::identify(const Residence& residence) {
  self.set_rank(residence.rank());
  self.set_cache(residence.cache());
  self.set_start(residence.start());
  self.set_cache_folder(cache.path().parent_path());
  self.set_shelf(cache.lasting_id().value_or(0));
  self.set_inherits(std::ranges::any_of(tiers(), &CacheDirectory::has_chunks));
}

bool Legacy::is_worthless() const {
  if (epoch && epoch->members().empty()) return true;
  // Other nodes may still be waiting for a journal, even one with no records.
  const bool is_awaited = epoch && journal_epoch && residence.nodes() > 1 && is_holder(*epoch, residence);
  return !holds_data && !is_awaited;
}

fs::path recovery_directory(const Residence& residence) {
  const std::string suffix = fmt::format(".recovery-{:x}", residence.job_id());
  const std::string& own = residence.job_directory();
  return own.ends_with(suffix) ? own : own + suffix;
}

Result<std::optional<Legacy>> find_legacy(const CacheDirectory& cache) {
  LET(const auto residence, cache.residence());
  if (!residence) return std::nullopt;
  Legacy legacy{*residence};
  std::error_code error;
  if (fs::exists(cache.journal(), error)) {
    const auto ledger = Ledger::open(cache.journal(), size_t{1} << 20U);
    if (!ledger) {
      const bool is_damaged = failed_with(ledger, EBADMSG);
      return fail(ledger.error(), "can't read the journal in {}: {}; {}", printable(cache.path().native()),
                  ledger.error().text(),
                  is_damaged
                      ? "use another --cache, or drain what can be saved with `cistern recover --give-up`"
                      : "mend that, or use another --cache");
    }
    if (Epoch epoch = ledger->epoch(); epoch.number() > 0) legacy.journal_epoch = std::move(epoch);
    if (legacy.journal_epoch) legacy.residence.set_job_id(legacy.journal_epoch->job());
    legacy.last_seq = ledger->last_seq();
    legacy.holds_data = !ledger->pending().empty();
  }
  // The journal that says which of these have drained may be elsewhere.
  if (residence->nodes() > 1 || !legacy.journal_epoch)
    legacy.holds_data = legacy.holds_data || cache.has_blobs();

  for (const fs::path& directory :
       {fs::path(residence->job_directory()), recovery_directory(legacy.residence)}) {
    LET(Epoch epoch, JobDirectory::inspect(directory));
    if (has_left(epoch, legacy)) legacy.epoch.emplace();
    if (legacy.epoch || !mentions(epoch, residence->cache()) || may_have_missed(epoch, legacy)) continue;
    legacy.epoch = std::move(epoch);
    legacy.residence.set_job_directory(directory);
  }
  LET(Epoch last, JobDirectory::inspect(residence->job_directory(), legacy.residence.job_id()));
  if (legacy.epoch || std::ranges::count(last.lost(), residence->cache(), &Member::cache) == 0) return legacy;
  // Its job went on without it, and has drained some or all of what this journal holds.
  legacy.journal_epoch.reset();
  if (last.members().empty()) legacy.epoch = std::move(last);
  return legacy;
}

Result<> move_in(Premises& premises, const MountOptions& options) {
  const CacheDirectory& cache = premises.cache;
  Residence now;
  now.set_rank(options.rank);
  now.set_nodes(options.nodes);
  now.set_copies(options.copies_wanted());
  now.set_backing(premises.backing_path);
  now.set_backing_inode(premises.backing.inode_number());
  now.set_mount_point(premises.mount_point);
  now.set_job(options.job);
  now.set_job_directory(premises.job_directory);
  now.set_listen(options.listen);
  now.set_peer_timeout_seconds(options.peer_timeout_seconds);
  now.set_cache_size(cache.size());

  LET(const auto legacy, find_legacy(cache));
  const bool goes_on =
      legacy && legacy->epoch && !legacy->epoch->members().empty() && serves_same_job(legacy->residence, now);
  const bool is_bound = legacy && !legacy->is_worthless();
  if (is_bound && !goes_on && legacy->holds_data) return holds_undrained_data(cache);
  TRY(clear_further_caches(premises));
  if (is_bound && goes_on) premises.heritage = legacy->heritage();
  if (goes_on) now.set_job_id(legacy->residence.job_id());
  if (!premises.heritage.bound) cache.clear();
  // By its id, the job knows at once that the last daemon is dead.
  const bool keeps_id = goes_on && (is_bound || options.nodes > 1);
  now.set_cache(keeps_id ? legacy->residence.cache() : random_number() | 1U);
  now.set_start(keeps_id ? legacy->residence.start() + 1 : 1);

  TRY(cache.prepare());
  premises.identify(now);
  return cache.set_residence(now);
}

Member this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  Member machine;
  machine.set_host(host_name());
  machine.set_boot(stable_hash({}, boot));
  return machine;
}

}  // namespace cistern
