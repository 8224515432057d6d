#include "daemon/node.hpp"

#include <fcntl.h>

#include <climits>

#include "transport/ucx/ucx_transport.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

Result<sockaddr_in> listening_address(const MountOptions& options) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  const std::string fallback = options.nodes == 1 ? "127.0.0.1" : host.data();
  const bool only_port = options.listen.empty() || options.listen.starts_with(':');
  LET(const sockaddr_in address, resolve_address(only_port ? fallback + options.listen : options.listen));
  if (address.sin_addr.s_addr == INADDR_ANY) return fail(EINVAL, "other nodes can't connect to 0.0.0.0");
  return address;
}

fs::path job_directory_path(const MountOptions& options, const Premises& premises) {
  if (!options.job_dir.empty()) return options.job_dir;
  if (options.nodes == 1) return premises.cache.job();
  const fs::path usual = premises.backing_path / ".cistern";
  const char* const home = std::getenv("HOME");
  const bool writable =
      ::access(premises.backing_path.c_str(), W_OK) == 0 || ::access(usual.c_str(), W_OK) == 0;
  if (writable || home == nullptr) return usual / options.job;
  // One job may mount several datasets.
  return fs::path(home) / ".cistern" / fmt::format("{}-{:x}", options.job, premises.backing.inode_number());
}

MountRules mount_rules(const MountOptions& options, const Traits& store) {
  return {.read_only = options.read_only || store.read_only,
          .allow_other = options.allow_other,
          .passthrough = !options.no_passthrough && options.may_use("passthrough"),
          .direct_mmap = options.may_use("direct-mmap"),
          .no_flush = options.may_use("no-flush"),
          .symlink_cache = options.may_use("symlink-cache"),
          .large_requests = options.may_use("large-requests")};
}

template <class T>
Result<T> with_remedy(Result<T> result, std::string_view remedy) {
  if (result) return result;
  return fail(result.error().code, "{}; {}", result.error().text(), remedy);
}

}  // namespace

Result<std::unique_ptr<Node>> Node::assemble(Loop& loop, BufferPool& buffers, const MountOptions& options,
                                             const Premises& premises) {
  constexpr std::string_view kOtherAddress = "name an address or interface of this node with --listen";
  constexpr std::string_view kOtherFolder = "name a folder that all nodes can write with --job-dir";
  constexpr std::string_view kOtherCache = "name a working local disk with --cache";
  const CacheDirectory& cache = premises.cache;
  LET(const sockaddr_in address, with_remedy(listening_address(options), kOtherAddress));
  LET(Ledger ledger, with_remedy(Ledger::open(cache.journal(), cache.memory_per_database()), kOtherCache));
  LET(Database shard,
      with_remedy(Database::open(cache.shard(), Database::Kind::kDerived, cache.memory_per_database()),
                  kOtherCache));
  Descriptor data(::open(cache.data().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!data) return fail_errno("can't open the cache");
  LET(JobDirectory job, with_remedy(JobDirectory::open(job_directory_path(options, premises)), kOtherFolder));
  LET(Secret secret, with_remedy(job.secret(), kOtherFolder));
  auto transport = with_remedy(
      listen_with_ucx(loop, buffers, address, std::move(secret), options.peer_timeout()), kOtherAddress);
  if (!transport) {
    job.remove_if_unused();
    return Failure(transport.error());
  }
  return std::make_unique<Node>(loop, buffers, options, premises, std::move(job), std::move(*transport),
                                std::move(ledger), std::move(shard), std::move(data));
}

Node::Node(Loop& event_loop, BufferPool& buffers, const MountOptions& options, const Premises& premises,
           JobDirectory job, std::unique_ptr<Transport> network, Ledger journal, Database directories,
           Descriptor data)
    : loop(event_loop),
      settings{options.nodes > 1, options.recheck_interval(), premises.backing.traits()},
      disk_threads(loop, 4),
      read_threads(loop, 24),
      drain_threads(loop, 12),
      invalidation_threads(loop, 4),
      transport(std::move(network)),
      rpc(*transport),
      cluster(loop, rpc, Rank{options.rank}, options.peer_timeout()),
      job_directory(std::move(job)),
      meeting(cluster, job_directory, drain_threads, options.nodes, premises.backing.inode_number()),
      ledger(std::move(journal)),
      replication(cluster, ledger, disk_threads),
      sequencer(cluster, ledger, replication),
      locator(cluster, premises.backing, read_threads),
      lister(loop, premises.backing, locator, read_threads),
      rows(std::move(directories)),
      shard(cluster, rows, lister, settings.recheck_interval),
      names(cluster, rows),
      lock_home(cluster),
      store(std::move(data), premises.cache.size_for_data()),
      chunks(store),
      fetcher(cluster, chunks, locator, buffers, disk_threads),
      buffer(cluster, store, buffers, disk_threads),
      uploader(cluster, premises.backing, buffer, drain_threads),
      store_tree(ledger, premises.backing, drain_threads),
      staging(cluster, ledger, store_tree),
      graveyard(cluster, ledger, store_tree, staging),
      observer(cluster, ledger, store_tree, lister),
      publisher(ledger, store_tree, staging, graveyard, {premises.mount_point, premises.backing_path}),
      drain(cluster, sequencer, ledger, replication, store_tree, staging, graveyard, publisher),
      succession(cluster, sequencer, replication, drain, job_directory, drain_threads),
      user(User::of_process()),
      mount(Mount::create(loop, mount_rules(options, settings.store))),
      changes(cluster, inodes, *mount, invalidation_threads, user, settings),
      freshness(cluster, inodes, names, settings),
      reader(loop, inodes, freshness, buffer, chunks, fetcher),
      writer(cluster, inodes, freshness, changes, buffer, disk_threads, settings),
      tree(cluster, inodes, names, freshness, changes, writer, user, settings),
      attributes(inodes, freshness, changes, writer, user, settings),
      xattrs(inodes, freshness, attributes, locator, *mount, user, settings),
      holes(inodes, freshness, writer, locator, *mount, invalidation_threads),
      locks(cluster, inodes, freshness, *mount, invalidation_threads, settings),
      files(rpc, inodes, freshness, reader, writer, locks, buffer, *mount, user, settings),
      inventory(cluster, names, ledger, inodes, chunks, buffer) {
  names.set_sink(changes);
  lister.hide(job_directory.path());
}

Node::~Node() {
  store.keep_files();
  for (BlockingPool* pool : {&disk_threads, &read_threads, &drain_threads, &invalidation_threads})
    pool->join();
  loop.abandon();
}

}  // namespace cistern
