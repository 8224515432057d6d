#pragma once

#include <filesystem>
#include <unordered_set>

#include "fs/backing/lookup/kept_listings.pb.h"
#include "meta/cluster/cluster.hpp"
#include "meta/shard/listing_source.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Gives a directory's first listing from what an earlier job has left on this node, if that is young enough.
// Its entries keep the times at which they were checked, so they are checked again as if that job had gone
// on.
class KeptListings final : public ListingSource {
 public:
  struct Settings {
    // With the listings of this store. Empty for none.
    std::filesystem::path folder;
    // With 0 it only renews those that are there, or removes them.
    Duration trusted_for{};
    uint64_t space = 0;
  };

  KeptListings(Cluster& cluster, ListingSource& store, BlockingPool& disk, Settings settings);

  Async<Entry> list(const AncestorChain& directory, bool thorough, std::optional<size_t> most,
                    Take take) override;
  Async<Entry> find(const AncestorChain& directory, const std::string& name) override {
    return store_.find(directory, name);
  }
  void note_change(FileId directory) override;

  Task<> drop_on_all_nodes();
  // Once the job has drained.
  Task<> settle();

 private:
  [[nodiscard]] std::filesystem::path file_of(FileId directory) const;
  [[nodiscard]] bool is_unchanged(FileId directory) const;
  // These three block.
  [[nodiscard]] std::optional<KeptListing> load(const Entry& directory) const;
  void save(FileId directory, const KeptListing& listing);
  [[nodiscard]] uint64_t remove_expired() const;
  Task<> keep(FileId directory, KeptListing listing);
  Task<> drop(FileId directory);
  Async<> on_drop(const DropListings& request);

  Cluster& cluster_;
  ListingSource& store_;
  BlockingPool& disk_;
  const Settings settings_;
  // So that nothing is saved after it has been dropped.
  Semaphore turn_;
  std::unordered_set<FileId> listed_;
  std::unordered_set<FileId> changed_;
  // Empty until the first is saved.
  std::optional<uint64_t> used_;
};

}  // namespace cistern::fs
