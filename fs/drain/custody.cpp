#include "fs/drain/custody.hpp"

#include "fs/buffer/blob.hpp"

#include <ranges>

namespace cistern {

Custody::Custody(Cluster& cluster, Sequencer& sequencer, const Ledger& ledger)
    : cluster_(cluster), sequencer_(sequencer), ledger_(ledger), changed_(cluster.loop()) {
  cluster.rpc().serve(this, &Custody::on_find);
  cluster.rpc().serve(this, &Custody::on_damage);
  cluster.rpc().serve(this, &Custody::on_await);
  cluster.rpc().serve(this, &Custody::on_hand_over);
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void Custody::start_epoch(const Epoch& before) {
  const bool new_term = cluster_.epoch().term() != before.term();
  if (new_term) {
    charges_.clear();
    by_freeze_.clear();
    by_file_.clear();
    seals_.clear();
    unsynced_.clear();
    tickets_.clear();
    unmustered_.clear();
    checked_for_.clear();
    choice_ = {};
  }
  if (!cluster_.is_sequencer()) return;
  if (new_term) {
    for (const auto& [seq, record] : ledger_.pending()) add_charge(record, false);
    noted_ = ledger_.last_seq();
  }
  note_new_records();

  const auto has_gone = [&](Rank rank) {
    return !cluster_.is_member(rank) || cluster_.has_arrived(rank, before);
  };
  std::erase_if(tickets_, [&](const auto& item) { return has_gone(item.first); });
  std::erase_if(unmustered_, has_gone);
  std::erase_if(checked_for_, [&](const auto& item) { return has_gone(item.first); });
  for (auto& [seq, charge] : charges_) {
    for (const std::set<Rank>& ranks : {charge.holders, charge.takers, charge.suspects}) {
      for (const Rank rank : ranks) {
        if (has_gone(rank)) forget_holder(seq, rank);
      }
    }
    wanting_.insert(seq);
  }
  for (const Rank rank : cluster_.ranks()) {
    if (!tickets_.try_emplace(rank, ++last_ticket_).second) continue;
    unmustered_.insert(rank);
    mustered_at_ = noted_;
    cluster_.loop().spawn([this, rank, ticket = last_ticket_] { return muster(rank, ticket); });
  }
}

void Custody::note_new_records() {
  const Records& pending = ledger_.pending();
  for (auto item = pending.upper_bound(noted_); item != pending.end(); ++item) add_charge(item->second, true);
  noted_ = ledger_.last_seq();
}

void Custody::add_charge(const Record& record, bool at_origin) {
  if (record.kind() != Record::WRITE || record.freeze() == 0) return;
  Charge& charge = charges_[record.seq()];
  charge.file = file_of(record.entry());
  charge.consignment.set_freeze(record.freeze());
  charge.consignment.set_origin(record.origin());
  for (const Seal& seal : record.seals()) {
    const bool spilled = seal.blob() == record.spill();
    seals_[{seal.blob(), seal.offset()}] = {seal, record.seq(), spilled};
    if (spilled) continue;
    *charge.consignment.add_seals() = seal;
    charge.bytes += seal.length();
  }
  by_freeze_[record.freeze()] = record.seq();
  by_file_[charge.file].insert(record.seq());
  if (charge.bytes > 0) unsynced_.insert(record.seq());
  if (at_origin) add_holder(charge, Rank{record.origin()});
  wanting_.insert(record.seq());
}

void Custody::add_holder(Charge& charge, Rank rank) {
  if (charge.holders.insert(rank).second && charge.takers.erase(rank) == 0) choice_.add(rank, charge.bytes);
  charge.suspects.erase(rank);
}

void Custody::forget_holder(Seq seq, Rank rank) {
  Charge& charge = charges_.at(seq);
  if (charge.holders.erase(rank) + charge.takers.erase(rank) > 0) choice_.remove(rank, charge.bytes);
  charge.suspects.erase(rank);
  if (charge.synced.erase(rank) > 0 && charge.synced.empty()) unsynced_.insert(seq);
  wanting_.insert(seq);
}

std::multimap<Seq, Custody::Holding> Custody::unsynced() {
  note_new_records();
  std::multimap<Seq, Holding> found;
  for (const Seq seq : unsynced_) {
    const Charge& charge = charges_.at(seq);
    for (const Rank holder : charge.holders) {
      const auto place = raw(holder) == charge.consignment.origin() ? found.lower_bound(seq) : found.end();
      if (ledger_.pending().contains(seq))
        found.emplace_hint(place, seq, Holding(holder, charge.consignment.freeze()));
    }
  }
  return found;
}

Task<> Custody::sync(std::vector<Holding> holdings) {
  std::map<Rank, SyncCopies> requests;
  for (const auto& [rank, freeze] : holdings) requests[rank].add_freezes(freeze);
  const auto ranks = std::views::keys(requests);
  co_await cluster_.on_each({ranks.begin(), ranks.end()}, [&](Rank rank) -> Task<> {
    const auto answer = co_await cluster_.insist<SyncCopies>(rank, requests.at(rank));
    if (!answer) co_return;
    for (const uint64_t freeze : answer->freezes()) {
      const auto seq = by_freeze_.find(freeze);
      if (seq == by_freeze_.end() || !charges_.at(seq->second).holders.contains(rank)) continue;
      charges_.at(seq->second).synced.insert(rank);
      unsynced_.erase(seq->second);
    }
  });
}

Task<bool> Custody::sync_copies(size_t copies) {
  note_new_records();
  const Seq last = noted_;
  std::vector<Holding> holdings;
  for (const auto& [seq, charge] : charges_) {
    for (const Rank holder : charge.holders) {
      if (charge.bytes > 0 && !charge.synced.contains(holder))
        holdings.emplace_back(holder, charge.consignment.freeze());
    }
  }
  co_await sync(std::move(holdings));
  co_return is_complete() && std::all_of(charges_.begin(), charges_.upper_bound(last), [&](const auto& item) {
    return item.second.bytes == 0 || item.second.synced.size() >= copies;
  });
}

Task<> Custody::muster(Rank rank, uint64_t ticket) {
  const auto is_current = [&] { return tickets_.contains(rank) && tickets_.at(rank) == ticket; };
  const Muster request;
  auto roll = co_await cluster_.insist<Roll>(rank, request);
  while (!roll && is_current()) {
    co_await cluster_.loop().sleep(200ms);
    roll = co_await cluster_.insist<Roll>(rank, request);
  }
  if (!is_current()) co_return;

  note_new_records();
  Retire unneeded;
  std::vector<Seq> doubtful;
  for (const Roll::Item& item : roll->items()) {
    const auto seq = by_freeze_.find(item.freeze());
    if (seq == by_freeze_.end() && item.journaled()) unneeded.add_freezes(item.freeze());
    if (seq != by_freeze_.end() && item.damaged()) doubtful.push_back(seq->second);
    if (seq != by_freeze_.end() && !item.damaged()) add_holder(charges_.at(seq->second), rank);
  }
  for (const uint64_t blob : roll->stray_blobs()) {
    for (auto sealed = seals_.lower_bound({blob, 0}); sealed != seals_.end() && sealed->first.first == blob;
         ++sealed)
      doubtful.push_back(sealed->second.seq);
  }
  for (const Seq seq : std::set(doubtful.begin(), doubtful.end())) {
    if (!charges_.at(seq).holders.contains(rank)) enqueue(seq, rank);
  }
  co_await changed_.wait_until([&] { return !is_current() || !queues_.contains(rank); });

  // A stray that could not be checked just now stays.
  unneeded.set_strays(
      std::ranges::none_of(charges_, [&](const auto& item) { return item.second.suspects.contains(rank); }));
  if (is_current() && (!unneeded.freezes().empty() || !roll->stray_blobs().empty()))
    std::ignore = co_await cluster_.insist(rank, unneeded);
  if (is_current()) unmustered_.erase(rank);
  sequencer_.progressed().notify_all();
}

bool Custody::is_lost(const Charge& charge) const {
  return is_complete() && charge.bytes > 0 && charge.holders.empty() && charge.takers.empty();
}

std::vector<Seq> Custody::lost() const {
  std::vector<Seq> records;
  for (const std::set<Seq>* short_of_copies : {&postponed_, &wanting_}) {
    for (const Seq seq : *short_of_copies) {
      if (charges_.contains(seq) && ledger_.pending().contains(seq) && is_lost(charges_.at(seq)))
        records.push_back(seq);
    }
  }
  return records;
}

Seq Custody::last_depending_on(Rank rank, bool own_too) const {
  for (const auto& [seq, record] : ledger_.pending() | std::views::reverse) {
    if (own_too && record.origin() == raw(rank)) return seq;
    const auto charge = charges_.find(seq);
    if (charge == charges_.end() || !record.confirmed() || !charge->second.holders.contains(rank)) continue;
    if (record.origin() == raw(rank) || !charge->second.holders.contains(Rank{record.origin()})) return seq;
  }
  return 0;
}

std::map<Rank, uint64_t> Custody::unprotected_bytes(Seq after) const {
  const size_t asked = cluster_.epoch().charter().copies();
  std::map<Rank, uint64_t> by_origin;
  for (auto item = ledger_.pending().upper_bound(after); item != ledger_.pending().end(); ++item) {
    const auto& [seq, record] = *item;
    uint64_t bytes = seq > noted_ && asked > 1 ? stored_bytes(record.patch()) : 0;
    if (charges_.contains(seq) && charges_.at(seq).holders.size() < asked) bytes += charges_.at(seq).bytes;
    if (bytes > 0) by_origin[Rank{record.origin()}] += bytes;
  }
  return by_origin;
}

bool Custody::has_single_copies(bool counts_takers) const {
  const auto is_single = [&](const Charge& charge, bool with_takers) {
    return charge.bytes > 0 && charge.holders.size() + (with_takers ? charge.takers.size() : 0) < 2;
  };
  if (!counts_takers)
    return std::ranges::any_of(charges_, [&](const auto& item) { return is_single(item.second, false); });
  return std::ranges::any_of(
      postponed_, [&](Seq seq) { return charges_.contains(seq) && is_single(charges_.at(seq), true); });
}

bool Custody::any_of_file(FileId file, const std::function<bool(Seq, const Charge&)>& test) const {
  return by_file_.contains(file) && std::ranges::any_of(by_file_.at(file), [&](Seq seq) {
           return charges_.at(seq).bytes > 0 && test(seq, charges_.at(seq));
         });
}

bool Custody::is_protected(FileId file, size_t copies) const {
  if (!ledger_.is_draining(file)) return true;
  const Records& pending = ledger_.pending();
  const auto is_unnoted = [&](const auto& item) { return file_of(item.second.entry()) == file; };
  return std::none_of(pending.upper_bound(noted_), pending.end(), is_unnoted) &&
         !any_of_file(file, [&](Seq, const Charge& charge) { return charge.holders.size() < copies; });
}

Task<std::vector<BlobId>> Custody::release(std::vector<Record> records, bool drop_blobs) {
  note_new_records();
  std::map<Rank, Retire> requests;
  std::vector<BlobId> spills;
  for (const Record& record : records) {
    if (record.kind() == Record::WRITE) requests[Rank{record.origin()}].add_freezes(record.freeze());
    if (record.spill() != 0) spills.emplace_back(BlobId{record.spill()});
    for (const Extent& extent : record.dropped()) {
      if (drop_blobs) requests[Rank{extent.holder()}].add_dropped_blobs(extent.blob());
    }
    if (!charges_.contains(record.seq())) continue;
    const Charge& charge = charges_.at(record.seq());
    for (const std::set<Rank>& ranks : {charge.holders, charge.takers, charge.suspects}) {
      for (const Rank rank : ranks) {
        if (raw(rank) != record.origin()) requests[rank].add_freezes(record.freeze());
        forget_holder(record.seq(), rank);
      }
    }
    for (const Seal& seal : record.seals()) seals_.erase({seal.blob(), seal.offset()});
    by_freeze_.erase(record.freeze());
    unsynced_.erase(record.seq());
    by_file_[charge.file].erase(record.seq());
    if (by_file_[charge.file].empty()) by_file_.erase(charge.file);
    charges_.erase(record.seq());
  }
  changed_.notify_all();

  std::vector<Rank> ranks;
  ranks.reserve(requests.size());
  for (const auto& [rank, request] : requests) ranks.push_back(rank);
  // One that misses it is put right when it is next mustered.
  co_await cluster_.on_each(
      ranks, [&](Rank rank) -> Task<> { std::ignore = co_await cluster_.insist(rank, requests.at(rank)); });
  co_return spills;
}

Async<Keepers> Custody::on_find(const FindKeepers& request) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  note_new_records();
  const Extent& extent = request.extent();
  auto sealed = seals_.upper_bound({extent.blob(), extent.blob_offset()});
  if (sealed != seals_.begin() && std::prev(sealed)->first.first == extent.blob() &&
      end_of(std::prev(sealed)->second.seal) > extent.blob_offset())
    --sealed;
  Keepers keepers;
  for (const std::pair end{extent.blob(), extent.blob_offset() + extent.length()};
       sealed != seals_.end() && sealed->first < end; ++sealed) {
    Keepers::Part& part = *keepers.add_parts();
    *part.mutable_seal() = sealed->second.seal;
    if (sealed->second.spilled) continue;
    const Charge& charge = charges_.at(sealed->second.seq);
    for (const Rank rank : charge.holders) part.add_ranks(raw(rank));

    part.set_lost(is_lost(charge));
  }
  co_return keepers;
}

Async<> Custody::on_damage(const ReportDamage& report) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  note_new_records();
  for (const uint64_t freeze : report.freezes()) {
    const auto seq = by_freeze_.find(freeze);
    if (seq == by_freeze_.end() || !charges_.at(seq->second).holders.contains(Rank{report.rank()})) continue;
    forget_holder(seq->second, Rank{report.rank()});
    enqueue(seq->second, Rank{report.rank()});
  }
  co_return Result<>{};
}

Async<CopyState> Custody::on_await(const AwaitCopies& request) {
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  const FileId file{request.file()};
  const size_t copies = std::max(cluster_.epoch().charter().copies(), 2U);
  const auto is_stuck = [&] {
    return any_of_file(file, [&](Seq seq, const Charge& charge) {
      return charge.holders.size() < copies && charge.takers.empty() && !wanting_.contains(seq);
    });
  };
  co_await changed_.wait_until(
      [&] { return !cluster_.is_sequencer() || is_protected(file, copies) || is_stuck(); }, 500ms);
  if (!sequencer_.in_office()) co_return fail(kWrongNode);
  CopyState state;
  state.set_done(is_protected(file, copies));
  state.set_stuck(is_stuck());
  co_return state;
}

}  // namespace cistern
