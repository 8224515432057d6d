#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/shard/lease_holders.hpp"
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
  // It has had any.
  bool is_touched = false;
  // Of single names, while it was not listed.
  size_t lookups = 0;
  // It has turned out to have more entries than this, which those did not justify listing.
  size_t exceeds = 0;
  // Of the directory on the store when it was listed; 0 if that says nothing about later changes.
  FileTime listed_ctime = 0;
  Instant next_check;
  // The last two times that a change has recalled its leases.
  Instant changed = Instant::min();
  Instant changed_before = Instant::min();
  // The last spells of changes that have begun and ended in this epoch: see BusyDirectories.
  uint64_t spell_begun = 0;
  uint64_t spell_ended = 0;
  // Where the pages under lease begin, so that all nodes get the same.
  std::set<std::string> page_starts;

  // Then its rows may lack the job's latest changes.
  [[nodiscard]] bool is_busy() const { return spell_begun > spell_ended; }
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

  // Returns once its rows have all changes so far.
  Async<> catch_up(FileId id);
  LeaseHolders& holders() { return holders_; }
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

  Cluster& cluster_;
  ShardTable& rows_;
  Duration interval_;
  LeaseHolders holders_;
  AsyncCondVar progressed_;
  std::unordered_map<FileId, HomeDirectory> directories_;
};

}  // namespace cistern::meta
