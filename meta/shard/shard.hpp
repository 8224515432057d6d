#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/shard/home_directories.hpp"
#include "meta/shard/listing_source.hpp"
#include "meta/shard/shard_table.hpp"
#include "meta/shard/store_checker.hpp"

namespace cistern::meta {

// The directories whose home this node is: each one's listing from the backing store, with the job's changes
// laid over it.
//
// A change reaches its home before it is published, and wins over the listing. The drain alters no other
// name, so where the store differs from an entry that the job has not touched, someone else has changed it.
// For the rest, only the sequencer can tell.
class Shard {
 public:
  Shard(Cluster& cluster, ShardTable& rows, ListingSource& source, Duration recheck_interval);

 private:
  Async<> await_names(HomeDirectory& directory, const ReadNames& request);
  Task<> list_first(AncestorChain chain, std::optional<size_t> most);
  [[nodiscard]] Page page_to_lease(HomeDirectory& directory, const DentryKey& place) const;
  Async<Page> on_read(const ReadNames& request);
  Async<> on_apply(const Apply& apply);
  Async<> on_busy(const BusyUpdate& update);
  Async<> on_forget(const ForgetNames& request);

  Cluster& cluster_;
  ShardTable& rows_;
  ListingSource& source_;
  HomeDirectories directories_;
  StoreChecker checker_;
};

}  // namespace cistern::meta
