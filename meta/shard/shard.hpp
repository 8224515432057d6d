#pragma once

#include <set>
#include <unordered_map>

#include "meta/cluster/cluster.hpp"
#include "meta/shard/listing_source.hpp"
#include "meta/shard/rows.hpp"

namespace cistern {

// The directories whose home this node is: each one's listing from the backing store, with the job's changes
// laid over it.
//
// A change reaches its home before it is published, and wins over the listing. The drain alters no other
// name, so where the store differs from an entry that the job has not touched, someone else has changed it.
// For the rest, only the sequencer can tell.
class Shard {
 public:
  // A directory that is in use is compared with the store every `interval`.
  Shard(Cluster& cluster, Rows& rows, ListingSource& source, Duration interval);

 private:
  struct Directory {
    enum class State { kUnlisted, kListing, kListed } state = State::kUnlisted;
    Error failure;
    // Whether its rows have all that the job did there before this node became its home.
    enum class History { kMissing, kAskedFor, kKnown } history = History::kKnown;
    // It has names that the job touched under an earlier home.
    bool inherited = false;
    size_t listed_entries = 0;
    // Of single names, while it was not listed.
    size_t lookups = 0;
    // It has turned out to have more entries than this, which those did not justify listing.
    size_t exceeds = 0;
    // Of the directory on the store when it was listed; 0 if that says nothing about later changes.
    FileTime listed_ctime = 0;
    Instant next_check;
    Instant changed = Instant::min();
    std::set<Rank> lessees;
    bool is_recalling = false;
    // Nodes whose kernels may hold some of its names.
    std::set<Rank> readers;
  };
  // What comparing entries with the store has turned up.
  struct Findings {
    Batch rows;
    Apply changes;
    Verify suspects;
  };

  // shard.cpp
  void start_epoch(const Epoch& before);
  [[nodiscard]] bool serves(FileId directory) const {
    return cluster_.is_home(raw(directory)) && cluster_.has_lease();
  }
  Directory& directory_at(FileId id);
  Async<> inherit(FileId id);
  Async<> read_history(FileId id);
  [[nodiscard]] uint64_t lease_ms(const Directory& directory) const;
  Async<> await_names(Directory& directory, const ReadNames& request);
  Task<> list_first(Chain chain, std::optional<size_t> most);
  Async<> look_up(const Chain& chain, const std::string& name);
  Async<> recall(const Apply& apply);
  Async<> recall_from(std::set<Rank> holders, const Apply& apply);
  Async<Page> on_read(const ReadNames& request);
  Async<> on_apply(const Apply& apply);

  // recheck.cpp
  Async<> list(const Chain& chain, bool again, bool forced, std::optional<size_t> most = {});
  Async<> check_unlisted_names(const Chain& chain, FileTime listed, bool forced);
  Async<> check_directory(Chain chain, bool forced);
  Async<> check_name(Chain chain, std::string name, bool forced);
  void compare(Findings& findings, Entry found, bool again, bool forced) const;
  Async<> conclude(const Chain& chain, Findings findings);
  Async<Entry> ask_store(const Chain& chain, const std::string& name);
  Task<> check_if_due(const Chain& chain);
  Task<> briefly(Place place, std::function<Async<>()> check);
  Async<Rechecked> on_recheck(const Recheck& request);

  Cluster& cluster_;
  Rows& rows_;
  ListingSource& source_;
  Duration interval_;
  Signal progressed_;
  std::unordered_map<FileId, Directory> directories_;
  // Checks under way and when they began; a directory's has an empty name.
  std::map<Place, Instant> checking_;
  std::multiset<Instant> asked_store_;
};

}  // namespace cistern
