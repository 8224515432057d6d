#include "daemon/cache/manifest_cache.hpp"

#include "fs/drain/state/drain_manifest.hpp"

namespace cistern::daemon {

Result<> build_cache_from_manifest(const std::filesystem::path& folder,
                                   const std::filesystem::path& job_directory, CacheOwner own) {
  LET(JobDirectory directory, JobDirectory::open(job_directory));
  LET(const Epoch last, directory.latest_epoch());
  LET(const std::string bytes, directory.read_manifest());
  StoredManifest manifest;
  if (!manifest.ParseFromString(bytes) || manifest.format() != DrainManifest::kFormat ||
      manifest.job() != last.job())
    return fail(EPROTO, "its manifest is damaged, or has a newer format, and is left untouched");

  own.set_cache(random_number() | 1U);
  own.set_start(1);
  own.set_rank(last.sequencer());
  own.set_nodes(last.config().nodes());
  own.set_copies(last.config().copies());
  own.set_job(job_directory.filename());
  own.set_job_directory(job_directory);
  own.set_job_id(last.job());
  // There is nobody to wait for.
  own.set_peer_timeout_seconds(1);
  own.set_cache_size(16 * kSmallestCache);
  LET(const CacheDirectory cache, CacheDirectory::open(folder, own.cache_size()));
  cache.clear();
  TRY(cache.prepare());
  LET(Journal journal, Journal::open(cache.journal(), cache.memory_per_database()));
  TRY(journal.write(std::move(*manifest.mutable_journal())));

  Member self = this_machine();
  self.set_rank(own.rank());
  self.set_cache(own.cache());
  self.set_start(own.start());
  Epoch next = following(last);
  for (const Member& member : last.members()) exclude(next, Rank{member.rank()}, true);
  for (Member& lost : *next.mutable_lost()) lost.set_barred(true);
  admit(next, self, journal.stored_last_seq());
  appoint_sequencer(next, Rank{self.rank()});
  TRY(journal.set_epoch(next));
  TRY(journal.database().sync());
  LET(const Epoch winner, directory.claim_epoch(next));
  if (!mentions(winner, own.cache())) return fail(EBUSY, "it is being recovered elsewhere");
  return cache.set_cache_owner(own);
}

}  // namespace cistern::daemon
