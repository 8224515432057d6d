#pragma once

#include "meta/shard/directory_client.hpp"
#include "transport/async/single_flight.hpp"

namespace cistern::meta {

// Answers the nodes below this one in a directory's LeaseTree, from this node's own lease. It asks further up
// once for all of them.
class DirectoryRelay {
 public:
  DirectoryRelay(Cluster& cluster, DirectoryClient& client);

 private:
  struct RecentCheck {
    Rechecked reply;
    Instant due;
  };

  Async<Page> on_read(const RelayRead& relayed);
  Async<RecentCheck> check(const Recheck& request);
  Async<Rechecked> on_recheck(const RelayRecheck& relayed);

  Cluster& cluster_;
  DirectoryClient& client_;
  // By directory, and whether it is for a lookup. Each tells whether it has got a lease.
  SingleFlight<std::pair<FileId, bool>, bool> reads_;
  // A directory's own has an empty name.
  SingleFlight<DentryKey, Result<RecentCheck>> checks_;
  std::map<DentryKey, RecentCheck> recent_checks_;
  size_t next_sweep_ = 0;
};

}  // namespace cistern::meta
