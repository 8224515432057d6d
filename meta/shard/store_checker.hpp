#pragma once

#include "meta/shard/home_directories.hpp"
#include "meta/shard/listing_source.hpp"

namespace cistern::meta {

// Fills a shard's rows from the backing store, and compares them with it from time to time.
class StoreChecker {
 public:
  StoreChecker(Cluster& cluster, ShardTable& rows, HomeDirectories& directories, ListingSource& source);

  // `again` if it has been listed before. With `forced`, nothing comes from a cache of the store's client.
  // E2BIG if it has over `most` names.
  Async<> list(const AncestorChain& chain, bool again, bool forced, std::optional<size_t> most = {});
  // One name of a directory that is not listed.
  Async<> look_up(const AncestorChain& chain, const std::string& name);
  // Waits only briefly for the store.
  Task<> check_if_due(const AncestorChain& chain);

 private:
  // What comparing entries with the store has turned up.
  struct Findings {
    Batch rows;
    Apply changes;
    Verify suspects;
  };

  Async<> check_unlisted_names(const AncestorChain& chain, FileTime listed, bool forced);
  Async<> check_directory(AncestorChain chain, bool forced);
  Async<> check_name(AncestorChain chain, std::string name, bool forced);
  void compare(Findings& findings, Entry found, bool again, bool forced) const;
  Async<> conclude(const AncestorChain& chain, Findings findings);
  Async<Entry> ask_store(const AncestorChain& chain, const std::string& name);
  Task<> briefly(DentryKey place, std::function<Async<>()> check);
  Async<Rechecked> on_recheck(const Recheck& request);

  Cluster& cluster_;
  ShardTable& rows_;
  HomeDirectories& directories_;
  ListingSource& source_;
  // Checks under way and when they began; a directory's has an empty name.
  std::map<DentryKey, Instant> checking_;
  std::multiset<Instant> asked_store_;
};

}  // namespace cistern::meta
