#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/shard/shard_table.hpp"

namespace cistern::meta {

// What a home knows of a directory, besides its entries.
struct HomeDirectory {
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

// The state of the directories whose home this node is, and the leases that other nodes hold on them.
class HomeDirectories {
 public:
  HomeDirectories(Cluster& cluster, ShardTable& rows, Duration interval);

  [[nodiscard]] bool serves(FileId directory) const {
    return cluster_.is_home(raw(directory)) && cluster_.has_lease();
  }
  HomeDirectory& at(FileId id);
  // Reads from the sequencer what the job has done there, unless that is known. kWrongNode if this is not its
  // home.
  Async<> inherit(FileId id);

  // How often a directory that is in use is compared with the backing store.
  [[nodiscard]] Duration interval() const { return interval_; }
  [[nodiscard]] uint64_t lease_ms(const HomeDirectory& directory) const;
  // Returns once no node can give an answer that these effects outdate.
  Async<> recall(const Apply& apply);

  // Notified when the state of any has changed.
  AsyncCondVar& progressed() { return progressed_; }

 private:
  void start_epoch(const Epoch& before);
  Async<> read_history(FileId id);
  Async<> recall_from(std::set<Rank> holders, const Apply& apply);

  Cluster& cluster_;
  ShardTable& rows_;
  Duration interval_;
  AsyncCondVar progressed_;
  std::unordered_map<FileId, HomeDirectory> directories_;
};

}  // namespace cistern::meta
