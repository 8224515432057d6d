#include "daemon/node/node.hpp"

#include <fcntl.h>

namespace cistern::daemon {
namespace {

JobConfig config_of(const MountOptions& options, const NodeEnvironment& environment) {
  JobConfig config;
  config.set_nodes(options.nodes);
  config.set_copies(options.copies_wanted());
  config.set_backing(environment.backing.inode_number());
  config.set_birth_times(environment.backing.traits().birth_times);
  config.set_file_systems(true);
  const std::filesystem::path& folder = environment.job_directory;
  // A job of one node may meet in its cache, whose path is the same on other hosts.
  const uint64_t host = folder == environment.cache.job() ? stable_hash({}, environment.self.host()) : 0;
  config.set_lineage_id(stable_hash(
      {host}, (options.job_dir.empty() ? folder.parent_path() / options.lineage : folder).native()));
  return config;
}

Durability durability_of(const MountOptions& options) {
  return options.fsync == "backing" ? Durability::kBacking
         : options.fsync == "peer"  ? Durability::kPeer
                                    : Durability::kLocal;
}

ReadSource read_source_of(const MountOptions& options) {
  return options.read_source == "peers"     ? ReadSource::kPeers
         : options.read_source == "backing" ? ReadSource::kBacking
                                            : ReadSource::kAuto;
}

Result<Tiers> open_tiers(const NodeEnvironment& environment) {
  Tiers tiers;
  for (const CacheDirectory* const cache : environment.tiers()) {
    UniqueFd data(::open(cache->data().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!data) return fail_errno("can't open the cache");
    Tier& tier = tiers.emplace_back(std::move(data), cache->size_for_data());
    tier.lasts = cache->lasting_id().has_value();
    tier.headroom = cache->headroom();
  }

  return tiers;
}

// A slower disk would make a checkpoint wait for its share.
BlobDisks disks_for_blobs(Tiers& tiers, const NodeEnvironment& environment) {
  Tier& main = tiers.at(environment.main_tier);
  BlobDisks disks(main.local_disk);
  for (size_t index = 0; const CacheDirectory* const cache : environment.tiers()) {
    Tier& tier = tiers.at(index++);
    if (&tier != &main && environment.may_take_writes(*cache))
      disks.add(tier.local_disk, cache->writes(), tier.level <= main.level);
  }
  return disks;
}

// Whoever needs the space sooner frees it itself.
Task<> delete_soon(Loop& loop, BlockingPool& disk, Deleter& deleter) {
  co_await loop.sleep(10ms);
  co_await disk.run([&] { deleter.run_scheduled(); });
}

template <class T>
Result<T> with_remedy(Result<T> result, std::string_view remedy) {
  if (result) return result;
  return fail(result.error(), "{}; {}", result.error().text(), remedy);
}

}  // namespace

Result<std::unique_ptr<Node>> Node::assemble(Loop& loop, BufferPool& buffers, Kernel& kernel,
                                             const MountOptions& options, const NodeEnvironment& environment,
                                             const Platform& platform) {
  constexpr std::string_view kOtherFolder = "name a folder that all nodes can write with --job-dir";
  constexpr std::string_view kOtherCache = "name a working local disk with --cache";
  const CacheDirectory& cache = environment.cache;
  LET(Journal journal, with_remedy(Journal::open(cache.journal(), cache.memory_per_database()), kOtherCache));
  LET(Database shard,
      with_remedy(Database::open(cache.shard(), Database::Kind::kDerived, cache.memory_per_database()),
                  kOtherCache));
  LET(Tiers tiers, open_tiers(environment));
  platform.survey_tiers(tiers);

  LET(JobDirectory job, with_remedy(JobDirectory::open(environment.job_directory), kOtherFolder));
  LET(Secret secret, with_remedy(job.secret(), kOtherFolder));
  auto alerts = std::make_unique<Alerts>(loop);
  auto transport = platform.listen(*alerts, std::move(secret));
  if (!transport) {
    job.remove_if_unused();
    return Failure(transport.error());
  }
  return std::make_unique<Node>(loop, buffers, kernel, options, environment, platform,
                                Resources{std::move(job), std::move(alerts), std::move(*transport),
                                          std::move(journal), std::move(shard), std::move(tiers)});
}

Node::Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
           const NodeEnvironment& environment, const Platform& platform, Resources resources)
    : loop(event_loop),
      settings{options.nodes > 1,
               options.recheck_interval(),
               environment.backing.traits(),
               durability_of(options),
               environment.hides_owners,
               !options.no_recording,
               {environment.mount_point, environment.backing_path},
               platform.tuning},
      pools{.disk = platform.make_pool(settings.tuning.threads_for_disk() * environment.tiers().size()),
            .sync = platform.make_pool(settings.tuning.threads_for_disk() * environment.tiers().size()),
            .disk_read_ahead = platform.make_pool(settings.tuning.threads_for_disk()),
            .journal = platform.make_pool(1),
            .replies = platform.make_pool(settings.tuning.workers + 1),
            .read = platform.make_pool(48),
            .drain = platform.make_pool(settings.tuning.threads_for_drain()),
            .job = platform.make_pool(1),
            .invalidation = platform.make_pool(4)},
      context{loop, buffers, pools, options, environment, settings},
      peers(context, std::move(resources.alerts), std::move(resources.transport),
            std::move(resources.job_directory), config_of(options, environment)),
      cluster(peers.cluster),
      metadata(context, cluster, peers.heartbeats, std::move(resources.journal), std::move(resources.shard)),
      cache(context, cluster, metadata.locator, std::move(resources.tiers), read_source_of(options)),
      writes(context, cluster, disks_for_blobs(cache.tiers, environment)),
      sequencer(cluster,
                [this] { return std::make_unique<SequencerParts>(context, peers, metadata, writes); }),
      vfs(context, cluster, kernel, metadata, cache, writes),
      prefetch(context, cluster, metadata, cache, writes, vfs.reader) {
  cluster.on_epoch([this, &backing = environment.backing](const Epoch& /*before*/) {
    const JobConfig& config = cluster.epoch().config();
    backing.set_identity_rule({!config.has_birth_times() || config.birth_times(), config.file_systems()});
  });
  for (Tier& tier : cache.tiers) {
    Deleter& deleter = tier.local_disk.deleter();
    deleter.defer([this, &deleter] {
      loop.spawn([this, &deleter] { return delete_soon(loop, *pools.disk, deleter); });
    });
  }
  if (!options.launch.stay.empty()) writes.buffer.keep_drained_copies();
  metadata.lister.hide(peers.job_directory.path());
  cache.local_disk.hold_in_reserve(environment.cache.reserve());
  metadata.journal.database().when_full([this] { cache.local_disk.note_full_disk(); });
  metadata.rows.when_full([this] { cache.local_disk.note_full_disk(); });
}

void Node::halt() {
  if (std::exchange(is_halted_, true)) return;
  for (Tier& tier : cache.tiers) tier.local_disk.keep_files();
  for (const auto* pool : {&pools.disk, &pools.sync, &pools.disk_read_ahead, &pools.journal, &pools.replies,
                           &pools.read, &pools.drain, &pools.job, &pools.invalidation})
    (*pool)->join();
  peers.transport->halt();
  loop.abandon();
}

Node::~Node() {
  halt();
  prefetch.maintenance.save();
}

}  // namespace cistern::daemon
