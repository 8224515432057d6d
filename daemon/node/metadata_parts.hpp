#pragma once

#include "daemon/host/control_endpoint.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/node/node_context.hpp"
#include "fs/backing/lookup/kept_listings.hpp"
#include "fs/backing/lookup/lister.hpp"
#include "meta/journal/replication.hpp"
#include "meta/lock/lock_server.hpp"
#include "meta/shard/directory_relay.hpp"
#include "meta/shard/shard.hpp"

namespace cistern::daemon {

// They are kept in the first named cache, for all the jobs that use it.
inline KeptListings::Settings listing_settings(const MountOptions& options,
                                               const NodeEnvironment& environment) {
  const auto named =
      std::ranges::find_if(options.caches, [](const auto& cache) { return !cache.folder.empty(); });
  if (named == options.caches.end()) return {};
  const CacheDirectory& cache = *environment.tiers().at(named - options.caches.begin());
  // Else a job would not see what was written just before it began.
  const bool is_asked_for = options.recheck_seconds > kUsualRecheckSeconds;
  return {named_folder_of(cache.path().parent_path()) / "cistern-listings" /
              key_of(environment.backing_path.native()),
          is_asked_for ? options.recheck_interval() : 0s, cache.size() / 50};
}

// Names and attributes: this node's copy of the journal, its shard, and its way to the other shards.
struct MetadataParts {
  MetadataParts(const NodeContext& context, Cluster& cluster, const Heartbeats& heartbeats,
                Journal opened_journal, Database shard_database)
      : journal(std::move(opened_journal)),
        log_writer(context.loop, journal.database(), *context.pools.journal, *context.pools.sync),
        replication(cluster, heartbeats, journal, log_writer),
        locator(cluster, context.environment.backing, *context.pools.read),
        lister(cluster, context.environment.backing, locator, *context.pools.read,
               !context.options.read_only),
        listings(cluster, lister, *context.pools.disk,
                 listing_settings(context.options, context.environment)),
        rows(std::move(shard_database)),
        shard(cluster, rows, listings, context.settings.recheck_interval),
        names(cluster, rows, context.settings.tuning.lease_fan_out,
              [this, &cluster](const DentryKey& place) {
                return cluster.has_current_journal() && journal.is_untouched(place);
              }),
        relay(cluster, names),
        lock_server(cluster) {}

  // Of both databases.
  [[nodiscard]] Result<> health() const {
    TRY(journal.database().health());
    return rows.health();
  }

  Journal journal;
  LogWriter log_writer;
  Replication replication;
  Locator locator;
  Lister lister;
  KeptListings listings;
  ShardTable rows;
  Shard shard;
  DirectoryClient names;
  DirectoryRelay relay;
  LockServer lock_server;
};

}  // namespace cistern::daemon
