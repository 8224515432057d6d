#include "daemon/node.hpp"

#include <fcntl.h>

#include "daemon/network.hpp"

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

DrainSettings drain_settings_of(const MountOptions& options) {
  return {options.drain_limit, options.drain_overlap, options.drain_streams};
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
  if (simulated_time == nullptr) survey_tiers(tiers);
  return tiers;
}

template <class T>
Result<T> with_remedy(Result<T> result, std::string_view remedy) {
  if (result) return result;
  return fail(result.error().code, "{}; {}", result.error().text(), remedy);
}

}  // namespace

Node::Listen Node::over_ucx(Loop& loop, BufferPool& buffers, const MountOptions& options) {
  return [&](Alerts& alerts, Secret secret) {
    return listen_as_asked(loop, buffers, alerts, std::move(secret), options);
  };
}

Result<std::unique_ptr<Node>> Node::assemble(Loop& loop, BufferPool& buffers, Kernel& kernel,
                                             const MountOptions& options, const Premises& premises,
                                             const Listen& listen) {
  constexpr std::string_view kOtherFolder = "name a folder that all nodes can write with --job-dir";
  constexpr std::string_view kOtherCache = "name a working local disk with --cache";
  const CacheDirectory& cache = premises.cache;
  LET(Ledger ledger, with_remedy(Ledger::open(cache.journal(), cache.memory_per_database()), kOtherCache));
  LET(Database shard,
      with_remedy(Database::open(cache.shard(), Database::Kind::kDerived, cache.memory_per_database()),
                  kOtherCache));
  LET(Tiers tiers, open_tiers(premises));

  LET(JobDirectory job, with_remedy(JobDirectory::open(premises.job_directory), kOtherFolder));
  LET(Secret secret, with_remedy(job.secret(), kOtherFolder));
  auto alerts = std::make_unique<Alerts>(loop);
  auto transport = listen(*alerts, std::move(secret));
  if (!transport) {
    job.remove_if_unused();
    return Failure(transport.error());
  }
  return std::make_unique<Node>(loop, buffers, kernel, options, premises,
                                Equipment{std::move(job), std::move(alerts), std::move(*transport),
                                          std::move(ledger), std::move(shard), std::move(tiers)});
}

Node::Node(Loop& event_loop, BufferPool& buffers, Kernel& kernel, const MountOptions& options,
           const Premises& premises, Equipment equipment)
    : loop(event_loop),
      settings{options.nodes > 1,
               options.recheck_interval(),
               premises.backing.traits(),
               durability_of(options),
               premises.hides_owners,
               !options.no_recording,
               {premises.mount_point, premises.backing_path}},
      disk_threads(loop, 4 * premises.tiers().size()),
      read_threads(loop, 48),
      drain_threads(loop, 12),
      job_threads(loop, 1),
      invalidation_threads(loop, 4),
      alerts(std::move(equipment.alerts)),
      transport(std::move(equipment.transport)),
      rpc(*transport),
      cluster(loop, rpc, *alerts, premises.self, options.peer_timeout()),
      heartbeats(cluster),
      job_directory(std::move(equipment.job_directory)),
      meeting(cluster, job_directory, job_threads, charter_of(options, premises)),
      ledger(std::move(equipment.ledger)),
      replication(cluster, heartbeats, ledger, disk_threads),
      sequencer(cluster, ledger, replication),
      locator(cluster, premises.backing, read_threads),
      lister(cluster, premises.backing, locator, read_threads, !options.read_only),
      rows(std::move(equipment.shard)),
      shard(cluster, rows, lister, settings.recheck_interval),
      names(cluster, rows),
      lock_home(cluster),
      tiers(std::move(equipment.tiers)),
      store(tiers.at(premises.main_tier).store),
      chunks(tiers),
      fetcher(cluster, chunks, locator, buffers, disk_threads, read_source_of(options)),
      chunk_server(cluster, chunks, fetcher, buffers, disk_threads),
      buffer(cluster, store, buffers, disk_threads),
      spills(cluster, premises.backing, buffers, drain_threads),
      retriever(cluster, buffer, spills),
      partner(cluster, buffer, buffers, disk_threads),
      endgame(cluster),
      uploader(cluster, premises.backing, retriever, drain_threads),
      custody(cluster, sequencer, ledger),
      sync_barrier(cluster, sequencer, ledger, custody),
      overflow(cluster, buffer, spills, settings.fsync == Durability::kPeer),
      anticipation(cluster, buffer, disk_threads),
      turns(cluster, drain_settings_of(options)),
      pacer(cluster, ledger, custody, endgame, turns, drain_settings_of(options)),
      burst_log(ledger, replication),
      store_tree(cluster, ledger, burst_log, premises.backing, drain_threads),
      staging(cluster, ledger, replication, burst_log, store_tree, turns, pacer),
      graveyard(cluster, ledger, custody, store_tree, staging),
      observer(cluster, sequencer, ledger, store_tree, lister),
      conflicts(*alerts, ledger, store_tree, staging, options.job),
      publisher(cluster, ledger, burst_log, store_tree, staging, graveyard, conflicts,
                options.on_conflict == "hold" ? OnConflict::kHold : OnConflict::kLaterWins, settings.links),
      orphans(cluster, sequencer, ledger, custody, store_tree),
      rescue(cluster, ledger, store_tree, staging, options.job),
      reclaimer(cluster, ledger, burst_log, custody, store_tree, graveyard),
      drain(cluster, {sequencer, ledger, replication, custody, spills, burst_log, store_tree, staging,
                      graveyard, publisher, observer, orphans, rescue, reclaimer, endgame, pacer, *alerts}),
      succession(cluster, heartbeats, meeting, job_directory, job_threads, ledger, replication, sequencer,
                 drain),
      user(User::of_process()),
      changes(cluster, inodes, kernel, invalidation_threads, user, settings),
      freshness(cluster, inodes, names, settings),
      originals(loop, inodes, locator, chunks, kernel, buffers, read_threads),
      reader(loop, inodes, freshness, buffer, retriever, chunks, fetcher, originals, !options.no_fill),
      writer(cluster, inodes, freshness, changes, buffer, overflow, endgame, disk_threads, settings),
      tree(cluster, inodes, names, freshness, changes, writer, user, settings),
      attributes(inodes, freshness, changes, writer, user, settings),
      xattrs(inodes, freshness, attributes, locator, kernel, user, settings),
      holes(inodes, freshness, writer, locator, kernel, invalidation_threads),
      locks(cluster, inodes, freshness, kernel, invalidation_threads, settings),
      files(rpc, inodes, freshness, reader, originals, writer, locks, buffer, kernel, user, settings),
      inventory(cluster, names, ledger, custody, inodes, chunks, buffer, premises.main_tier),
      upkeep({cluster, tiers, chunks, buffer, locator, buffers, disk_threads}, premises.backing_path.native(),
             settings.store.settling_time()),
      preloader(loop, reader, chunks, fetcher, anticipation, disk_threads),
      folder_fill(cluster, names, reader, chunks, preloader),
      finding{loop, names, disk_threads, premises.mount_point},
      planner(finding, chunks, preloader, settings.shared),
      warmer(cluster, finding, chunks, preloader),
      orderer(cluster, finding, chunks, buffer) {
  names.set_sink(changes);
  cluster.on_epoch([this, &backing = premises.backing](const Epoch& /*before*/) {
    const Charter& charter = cluster.epoch().charter();
    backing.set_identity_rule({!charter.has_birth_times() || charter.birth_times(), charter.file_systems()});
  });
  lister.hide(job_directory.path());
  store.hold_in_reserve(premises.cache.reserve());
  ledger.database().when_full([this] { store.note_full_disk(); });
  rows.when_full([this] { store.note_full_disk(); });
}

Node::~Node() {
  for (Tier& tier : tiers) tier.store.keep_files();
  for (BlockingPool* pool :
       {&disk_threads, &read_threads, &drain_threads, &job_threads, &invalidation_threads})
    pool->join();
  loop.abandon();
  upkeep.save();
}

}  // namespace cistern
