#pragma once

#include <set>
#include <unordered_map>

#include "meta/cluster/cluster.hpp"
#include "meta/journal/database.hpp"
#include "meta/shard/shard.pb.h"

namespace cistern {

// The backing store's own names. `directory` is empty for the one above the root.
class ListingSource {
 public:
  virtual ~ListingSource() = default;
  // Calls `take` on the loop with one batch after another.
  virtual Async<> list(const Chain& directory, std::function<void(std::span<const Entry>)> take) = 0;
  virtual Async<Entry> find(const Chain& directory, const std::string& name) = 0;
};

inline FileId directory_of(const Chain& chain) {
  return chain.links().empty() ? kAboveRoot : id_of(chain.links(0));
}

// The directories whose home this node is: each one's listing from the backing store, with the job's changes
// laid over it.
//
// A change reaches its home before it is published, and wins over the listing. The drain alters no other
// name, so a listing is right whenever it is taken.
class Shard {
 public:
  Shard(Cluster& cluster, Database database, ListingSource& source);

 private:
  struct Directory {
    enum class State { kUnlisted, kListing, kListed } state = State::kUnlisted;
    Error failure;
    size_t listed_entries = 0;
    Instant changed = Instant::min();
    std::set<Rank> lessees;
    // Nodes whose kernels may hold some of its names.
    std::set<Rank> readers;
  };

  Async<> await_names(Directory& directory, const ReadNames& request);
  Task<> list(Chain chain);
  void add_listed(std::span<const Entry> entries);
  [[nodiscard]] Page read_page(FileId id, const std::string& from, size_t limit) const;
  Task<> recall(std::set<Rank> ranks, const Apply& apply);
  Async<Page> on_read(const ReadNames& request);
  Async<> on_apply(const Apply& apply);

  Cluster& cluster_;
  Database database_;
  ListingSource& source_;
  Signal listing_ended_;
  std::unordered_map<FileId, Directory> directories_;
};

}  // namespace cistern
