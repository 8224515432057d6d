#include "daemon/node/node.hpp"

#include <fcntl.h>

namespace cistern {
namespace {

Charter charter_of(const MountOptions& options, const Premises& premises) {
  Charter charter;
  charter.set_nodes(options.nodes);
  charter.set_copies(options.copies_wanted());
  charter.set_backing(premises.backing.inode_number());
  charter.set_birth_times(premises.backing.traits().birth_times);
  charter.set_file_systems(true);
  const std::filesystem::path& folder = premises.job_directory;
  // A job of one node may meet in its cache, whose path is the same on other hosts.
  const uint64_t host = folder == premises.cache.job() ? stable_hash({}, premises.self.host()) : 0;
  charter.set_seat(stable_hash(
      {host}, (options.job_dir.empty() ? folder.parent_path() / options.lineage : folder).native()));
  return charter;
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

Result<Tiers> open_tiers(const Premises& premises) {
  Tiers tiers;
  for (const CacheDirectory* const cache : premises.tiers()) {
    Descriptor data(::open(cache->data().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!data) return fail_errno("can't open the cache");
    Tier& tier = tiers.emplace_back(std::move(data), cache->size_for_data());
    tier.lasts = cache->lasting_id().has_value();
    tier.headroom = cache->headroom();
  }

  return tiers;
}

template <class T>
Result<T> with_remedy(Result<T> result, std::string_view remedy) {
  if (result) return result;
  return fail(result.error(), "{}; {}", result.error().text(), remedy);
}

}  // namespace

Result<std::unique_ptr<Node>> Node::assemble(Loop& loop, BufferPool& buffers, Kernel& kernel,
                                             const MountOptions& options, const Premises& premises,
                                             const Platform& platform) {
  constexpr std::string_view kOtherFolder = "name a folder that all nodes can write with --job-dir";
  constexpr std::string_view kOtherCache = "name a working local disk with --cache";
  const CacheDirectory& cache = premises.cache;
  LET(Ledger ledger, with_remedy(Ledger::open(cache.journal(), cache.memory_per_database()), kOtherCache));
  LET(Database shard,
      with_remedy(Database::open(cache.shard(), Database::Kind::kDerived, cache.memory_per_database()),
                  kOtherCache));
  LET(Tiers tiers, open_tiers(premises));
  platform.survey_tiers(tiers);

  LET(JobDirectory job, with_remedy(JobDirectory::open(premises.job_directory), kOtherFolder));
  LET(Secret secret, with_remedy(job.secret(), kOtherFolder));
  auto alerts = std::make_unique<Alerts>(loop);
  auto transport = platform.listen(*alerts, std::move(secret));
  if (!transport) {
    job.remove_if_unused();
    return Failure(transport.error());
  }
  return std::make_unique<Node>(loop, buffers, kernel, options, premises, platform,
                                Equipment{std::move(job), std::move(alerts), std::move(*transport),
                                          std::move(ledger), std::move(shard), std::move(tiers)});
}

Node::Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
           const Premises& premises, const Platform& platform, Equipment equipment)
    : loop(event_loop),
      settings{options.nodes > 1,
               options.recheck_interval(),
               premises.backing.traits(),
               durability_of(options),
               premises.hides_owners,
               !options.no_recording,
               {premises.mount_point, premises.backing_path}},
      pools{.disk = platform.make_pool(4 * premises.tiers().size()),
            .read = platform.make_pool(48),
            .drain = platform.make_pool(12),
            .job = platform.make_pool(1),
            .invalidation = platform.make_pool(4)},
      context{loop, buffers, pools, options, premises, settings},
      peers(context, std::move(equipment.alerts), std::move(equipment.transport),
            std::move(equipment.job_directory), charter_of(options, premises)),
      cluster(peers.cluster),
      metadata(context, cluster, peers.heartbeats, std::move(equipment.ledger), std::move(equipment.shard)),
      cache(context, cluster, metadata.locator, std::move(equipment.tiers), read_source_of(options)),
      writes(context, cluster, cache.store),
      sequencer(cluster,
                [this] { return std::make_unique<SequencerParts>(context, peers, metadata, writes); }),
      vfs(context, cluster, kernel, metadata, cache, writes),
      prefetch(context, cluster, metadata, cache, writes, vfs.reader) {
  cluster.on_epoch([this, &backing = premises.backing](const Epoch& /*before*/) {
    const Charter& charter = cluster.epoch().charter();
    backing.set_identity_rule({!charter.has_birth_times() || charter.birth_times(), charter.file_systems()});
  });
  metadata.lister.hide(peers.job_directory.path());
  cache.store.hold_in_reserve(premises.cache.reserve());
  metadata.ledger.database().when_full([this] { cache.store.note_full_disk(); });
  metadata.rows.when_full([this] { cache.store.note_full_disk(); });
}

void Node::halt() {
  if (std::exchange(is_halted_, true)) return;
  for (Tier& tier : cache.tiers) tier.store.keep_files();
  for (const auto* pool : {&pools.disk, &pools.read, &pools.drain, &pools.job, &pools.invalidation})
    (*pool)->join();
  loop.abandon();
}

Node::~Node() {
  halt();
  prefetch.upkeep.save();
}

}  // namespace cistern
