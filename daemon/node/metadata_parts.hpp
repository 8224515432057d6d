#pragma once

#include "daemon/node/node_context.hpp"
#include "fs/backing/lookup/lister.hpp"
#include "meta/journal/replication.hpp"
#include "meta/lock/lock_home.hpp"
#include "meta/shard/names.hpp"
#include "meta/shard/shard.hpp"

namespace cistern {

// Names and attributes: this node's copy of the journal, its shard, and its way to the other shards.
struct MetadataParts {
  MetadataParts(const NodeContext& context, Cluster& cluster, const Heartbeats& heartbeats, Ledger journal,
                Database shard_database)
      : ledger(std::move(journal)),
        replication(cluster, heartbeats, ledger, *context.pools.disk),
        locator(cluster, context.premises.backing, *context.pools.read),
        lister(cluster, context.premises.backing, locator, *context.pools.read, !context.options.read_only),
        rows(std::move(shard_database)),
        shard(cluster, rows, lister, context.settings.recheck_interval),
        names(cluster, rows),
        lock_home(cluster) {}

  // Of both databases.
  [[nodiscard]] Result<> health() const {
    TRY(ledger.database().health());
    return rows.health();
  }

  Ledger ledger;
  Replication replication;
  Locator locator;
  Lister lister;
  Rows rows;
  Shard shard;
  Names names;
  LockHome lock_home;
};

}  // namespace cistern
