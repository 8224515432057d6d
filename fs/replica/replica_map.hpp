#pragma once

#include <boost/container/flat_map.hpp>
#include <boost/container/flat_set.hpp>

#include "fs/buffer/buffer.pb.h"
#include "fs/replica/replica_placement.hpp"
#include "meta/cluster/cluster.hpp"
#include "meta/journal/journal.hpp"

namespace cistern::fs {

// There are several for each file of a checkpoint, and most are empty.
using FewRanks = boost::container::flat_set<Rank>;

// Where the bytes of one record are.
struct ReplicaSet {
  FileId file{};
  uint64_t commit_id = 0;
  // Without what is spilled.
  uint64_t bytes = 0;
  Rank origin{};
  // Its writer has no room for it, and so neither counts as a holder nor takes it back.
  bool is_moving = false;
  FewRanks holders;
  // Those of them that have it on their disks.
  FewRanks synced;
  // Have been asked to take it.
  FewRanks takers;
  // May have some of it on their disks, and are the first to be asked.
  FewRanks suspects;
  boost::container::flat_map<Rank, Instant> refused_until;

  [[nodiscard]] size_t holders_elsewhere() const;
  // Holders, takers and suspects.
  [[nodiscard]] std::set<Rank> involved() const;
};

// A holder, and a record's commit.
using Holding = std::pair<Rank, uint64_t>;

// Who holds the bytes of each undrained record. It sends nothing and stores nothing: a new sequencer asks the
// nodes.
class ReplicaMap {
 public:
  ReplicaMap(const Cluster& cluster, const Journal& journal);

  // Takes in the records that have come since the last call, each held by its writer.
  void catch_up() { note_new_records(true); }
  [[nodiscard]] Seq last_noted() const { return noted_; }

  [[nodiscard]] bool contains(Seq seq) const { return sets_.contains(seq); }
  // One that is given up leaves the journal first.
  [[nodiscard]] bool is_pending(Seq seq) const { return journal_.pending().contains(seq); }
  ReplicaSet& at(Seq seq) { return sets_.at(seq); }
  [[nodiscard]] const std::map<Seq, ReplicaSet>& all() const { return sets_; }
  // What another node needs to take a copy.
  [[nodiscard]] ReplicaSpec spec_of(Seq seq) const;
  [[nodiscard]] std::optional<Seq> record_of(uint64_t commit_id) const;
  [[nodiscard]] std::set<Seq> records_in(uint64_t blob) const;
  [[nodiscard]] ReplicaLocations locations_of(const StoredExtent& stored_extent) const;

  void add_holder(ReplicaSet& replicas, Rank rank);
  void add_taker(Seq seq, Rank rank);
  void forget_holder(Seq seq, Rank rank);
  void note_synced(uint64_t commit_id, Rank rank);
  // Returns the nodes that may have had some of it.
  std::set<Rank> erase(const Record& record);
  [[nodiscard]] const ReplicaPlacement& placement() const { return placement_; }
  // For whoever has changed it, and whoever waits for that.
  AsyncCondVar& changed() { return changed_; }

  // The members that have yet to say what they hold, or to check what an earlier daemon left them.
  std::set<Rank>& unreported() { return unreported_; }
  [[nodiscard]] bool is_complete() const { return unreported_.empty(); }

  // The records with too few copies that are to be looked at now, and in a while.
  std::set<Seq>& wanting() { return wanting_; }
  std::set<Seq>& postponed() { return postponed_; }

  // The records whose bytes no member has.
  [[nodiscard]] std::vector<Seq> lost() const;
  // The last record that this rank has made, or holds in its writer's stead.
  [[nodiscard]] Seq last_depending_on(Rank rank, bool own_too) const;
  // The record that completes the version which this one is part of.
  [[nodiscard]] std::optional<Seq> closing_of(Seq seq, bool counts_flush) const;
  // The last record that must drain before what this rank holds in its writer's stead has. Empty while that
  // is part of an open file.
  [[nodiscard]] std::optional<Seq> last_closing_for(Rank rank) const;
  [[nodiscard]] bool is_with_its_writer(Seq seq) const;

  // Of the records after that one, by their writer; none that has none.
  [[nodiscard]] std::map<Rank, uint64_t> unprotected_bytes(Seq after = 0) const;
  // Whether any bytes are on one node only; with `counts_takers`, and no other is fetching them.
  [[nodiscard]] bool has_single_copies(bool counts_takers) const;
  [[nodiscard]] bool is_protected(FileId file, size_t copies) const;
  [[nodiscard]] bool any_of_file(FileId file, const std::function<bool(Seq, const ReplicaSet&)>& test) const;
  // Of the records whose bytes no holder is known to have on its disk. A writer comes before its partners.
  std::multimap<Seq, Holding> unsynced();
  // Those records, also the ones that have no holder.
  [[nodiscard]] const std::set<Seq>& unsynced_records() const { return unsynced_; }

 private:
  struct ChecksummedBlock {
    uint64_t checksum;
    Seq seq;
    uint32_t length;
    bool spilled;
  };

  void note_new_records(bool at_origin);
  void add(const Record& record, bool at_origin);
  [[nodiscard]] bool is_lost(const ReplicaSet& replicas) const;

  const Cluster& cluster_;
  const Journal& journal_;
  AsyncCondVar changed_;
  Seq noted_ = 0;
  std::map<Seq, ReplicaSet> sets_;
  boost::unordered_flat_map<uint64_t, Seq> by_commit_id_;
  std::set<std::pair<FileId, Seq>> by_file_;
  std::map<std::pair<uint64_t, uint64_t>, ChecksummedBlock> blocks_;  // by blob and offset
  // Those with bytes, and with no holder that has synced them.
  std::set<Seq> unsynced_;
  ReplicaPlacement placement_;
  std::set<Rank> unreported_;
  std::set<Seq> wanting_;
  std::set<Seq> postponed_;
};

}  // namespace cistern::fs
