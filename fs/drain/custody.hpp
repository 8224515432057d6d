#pragma once

#include "fs/buffer/buffer.pb.h"
#include "fs/drain/drain.pb.h"
#include "fs/drain/partner_choice.hpp"
#include "meta/journal/layout.hpp"
#include "meta/journal/sequencer.hpp"

namespace cistern {

// On the sequencer's node: knows who holds the bytes of each undrained record, and has them copied until as
// many nodes do as the job has asked for. None of it is stored, since a new sequencer asks the nodes.
class Custody {
 public:
  Custody(Cluster& cluster, Sequencer& sequencer, const Ledger& ledger);

  Task<> run();

  // Whether every member has said what it holds, and has checked what an earlier daemon left it.
  [[nodiscard]] bool is_complete() const { return unmustered_.empty(); }
  // The records whose bytes no member has.
  [[nodiscard]] std::vector<Seq> lost() const;

  // The last record that this rank has made, or holds in its writer's stead.
  [[nodiscard]] Seq last_depending_on(Rank rank, bool own_too) const;
  // Has the writers check their own bytes of what a node that is about to leave has copies of, and mend them
  // from
  // there. Returns whether that is over.
  bool check_originals(Rank leaver);
  // Of the records after that one, by their writer; none that has none.
  [[nodiscard]] std::map<Rank, uint64_t> unprotected_bytes(Seq after = 0) const;
  // Whether any bytes are on one node only; with `counts_takers`, and no other is fetching them.
  [[nodiscard]] bool has_single_copies(bool counts_takers) const;
  [[nodiscard]] bool is_protected(FileId file, size_t copies) const;

  // A holder, and a record's freeze.
  using Holding = std::pair<Rank, uint64_t>;
  // Of the records whose bytes no holder is known to have on its disk. A writer comes before its partners.
  std::multimap<Seq, Holding> unsynced();
  // Has the holders sync them, as far as they can.
  Task<> sync(std::vector<Holding> holdings);

  // Has all holders sync all that is undrained. Returns whether so many have each record on their disks.
  Task<bool> sync_copies(size_t copies);

  // custody_handover.cpp
  // The last record that must drain before what this rank holds in its writer's stead has. Empty while that
  // is part of an open file.
  [[nodiscard]] std::optional<Seq> last_closing_for(Rank rank) const;
  [[nodiscard]] bool is_with_its_writer(Seq seq) const;

  // These have drained or been given up. Has their holders let go of them, and returns the spills to delete.
  Task<std::vector<BlobId>> release(std::vector<Record> records, bool drop_blobs);

 private:
  // The bytes of one record.
  struct Charge {
    FileId file{};
    // Without what is spilled.
    Consignment consignment;
    uint64_t bytes = 0;
    std::set<Rank> holders;
    // Those of them that have it on their disks.
    std::set<Rank> synced;
    // Have been asked to take it.
    std::set<Rank> takers;
    // May have some of it on their disks, and are the first to be asked.
    std::set<Rank> suspects;
    std::map<Rank, Instant> refused_until;
    // Its writer has no room for it, and so neither counts as a holder nor takes it back.
    bool is_moving = false;

    [[nodiscard]] size_t holders_elsewhere() const;
  };
  struct Sealed {
    Seal seal;
    Seq seq;
    bool spilled;
  };

  // custody.cpp
  void start_epoch(const Epoch& before);
  void note_new_records();
  void add_charge(const Record& record, bool at_origin);
  void add_holder(Charge& charge, Rank rank);
  void forget_holder(Seq seq, Rank rank);
  [[nodiscard]] bool any_of_file(FileId file, const std::function<bool(Seq, const Charge&)>& test) const;
  [[nodiscard]] bool is_lost(const Charge& charge) const;
  Task<> muster(Rank rank, uint64_t ticket);
  Async<Keepers> on_find(const FindKeepers& request);
  Async<> on_damage(const ReportDamage& report);
  Async<CopyState> on_await(const AwaitCopies& request);

  // custody_handover.cpp
  // The record that completes the version which this one is part of.
  [[nodiscard]] std::optional<Seq> closing_of(Seq seq, bool counts_flush) const;
  [[nodiscard]] bool may_move(Seq seq, uint32_t copies) const;
  Async<HandOver> on_hand_over(const HandOver& request);

  // copying.cpp
  void assign(Seq seq);
  void enqueue(Seq seq, Rank taker);
  Task<> send_queue(Rank taker);
  Task<> consign(Rank taker, std::vector<Seq> records);

  Cluster& cluster_;
  Sequencer& sequencer_;
  const Ledger& ledger_;
  Signal changed_;

  Seq noted_ = 0;
  std::map<Seq, Charge> charges_;
  std::map<uint64_t, Seq> by_freeze_;
  std::map<FileId, std::set<Seq>> by_file_;
  std::map<std::pair<uint64_t, uint64_t>, Sealed> seals_;  // by blob and offset
  // Those with bytes, and with no holder that has synced them.
  std::set<Seq> unsynced_;
  PartnerChoice choice_;
  // Each arrival of a member has its own ticket, which outdates what was asked of it before.
  std::map<Rank, uint64_t> tickets_;
  uint64_t last_ticket_ = 0;
  std::set<Rank> unmustered_;
  // The records that were being checked for each leaver's sake.
  std::map<Rank, std::vector<Seq>> checked_for_;
  // The last record from before the last muster began.
  Seq mustered_at_ = 0;

  // Those with too few copies that are to be looked at now, and in a while.
  std::set<Seq> wanting_;
  std::set<Seq> postponed_;
  std::map<Rank, std::deque<Seq>> queues_;
};

}  // namespace cistern
