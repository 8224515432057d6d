#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/backing/lookup/lister.hpp"
#include "meta/journal/replication.hpp"
#include "meta/lock/lock_server.hpp"
#include "meta/shard/directory_relay.hpp"
#include "meta/shard/shard.hpp"

namespace cistern::daemon {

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
        rows(std::move(shard_database)),
        shard(cluster, rows, lister, context.settings.recheck_interval),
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
  ShardTable rows;
  Shard shard;
  DirectoryClient names;
  DirectoryRelay relay;
  LockServer lock_server;
};

}  // namespace cistern::daemon
