#include "fs/replica/replica_map.hpp"

#include <ranges>

#include "fs/buffer/blob.hpp"

namespace cistern {

ReplicaMap::ReplicaMap(const Cluster& cluster, const Ledger& ledger)
    : cluster_(cluster), ledger_(ledger), changed_(cluster.loop()), noted_(ledger.last_seq()) {
  for (const auto& [seq, record] : ledger.pending()) add(record, false);
}

size_t ReplicaSet::holders_elsewhere() const {
  return holders.size() - holders.count(Rank{consignment.origin()});
}

std::set<Rank> ReplicaSet::involved() const {
  std::set<Rank> ranks = holders;
  ranks.insert(takers.begin(), takers.end());
  ranks.insert(suspects.begin(), suspects.end());
  return ranks;
}

void ReplicaMap::catch_up() {
  const Records& pending = ledger_.pending();
  for (auto item = pending.upper_bound(noted_); item != pending.end(); ++item) add(item->second, true);
  noted_ = ledger_.last_seq();
}

void ReplicaMap::add(const Record& record, bool at_origin) {
  if (record.kind() != Record::WRITE || record.freeze() == 0) return;
  INVARIANT(!contains(record.seq()));
  ReplicaSet& replicas = sets_[record.seq()];
  replicas.file = file_of(record.entry());
  replicas.consignment.set_freeze(record.freeze());
  replicas.consignment.set_origin(record.origin());
  for (const Seal& seal : record.seals()) {
    const bool spilled = seal.blob() == record.spill();
    seals_[{seal.blob(), seal.offset()}] = {seal, record.seq(), spilled};
    if (spilled) continue;
    *replicas.consignment.add_seals() = seal;
    replicas.bytes += seal.length();
  }
  by_freeze_[record.freeze()] = record.seq();
  by_file_[replicas.file].insert(record.seq());
  if (replicas.bytes > 0) unsynced_.insert(record.seq());
  if (at_origin) add_holder(replicas, Rank{record.origin()});
  wanting_.insert(record.seq());
}

void ReplicaMap::add_holder(ReplicaSet& replicas, Rank rank) {
  if (replicas.holders.insert(rank).second && replicas.takers.erase(rank) == 0)
    choice_.add(rank, replicas.bytes);
  replicas.suspects.erase(rank);
}

void ReplicaMap::forget_holder(Seq seq, Rank rank) {
  ReplicaSet& replicas = sets_.at(seq);
  if (replicas.holders.erase(rank) + replicas.takers.erase(rank) > 0) choice_.remove(rank, replicas.bytes);
  replicas.suspects.erase(rank);
  if (replicas.synced.erase(rank) > 0 && replicas.synced.empty()) unsynced_.insert(seq);
  wanting_.insert(seq);
}

void ReplicaMap::add_taker(Seq seq, Rank rank) {
  ReplicaSet& replicas = sets_.at(seq);
  replicas.takers.insert(rank);
  replicas.suspects.erase(rank);
  choice_.add(rank, replicas.bytes);
}

void ReplicaMap::note_synced(uint64_t freeze, Rank rank) {
  const auto seq = record_of(freeze);
  if (!seq || !sets_.at(*seq).holders.contains(rank)) return;
  sets_.at(*seq).synced.insert(rank);
  unsynced_.erase(*seq);
}

std::set<Rank> ReplicaMap::erase(const Record& record) {
  if (!contains(record.seq())) return {};
  const FileId file = sets_.at(record.seq()).file;
  const std::set<Rank> ranks = sets_.at(record.seq()).involved();
  for (const Rank rank : ranks) forget_holder(record.seq(), rank);
  for (const Seal& seal : record.seals()) seals_.erase({seal.blob(), seal.offset()});
  by_freeze_.erase(record.freeze());
  unsynced_.erase(record.seq());
  by_file_[file].erase(record.seq());
  if (by_file_[file].empty()) by_file_.erase(file);
  sets_.erase(record.seq());
  return ranks;
}

std::optional<Seq> ReplicaMap::record_of(uint64_t freeze) const {
  const auto found = by_freeze_.find(freeze);
  return found == by_freeze_.end() ? std::nullopt : std::optional(found->second);
}

std::set<Seq> ReplicaMap::records_in(uint64_t blob) const {
  std::set<Seq> records;
  for (auto sealed = seals_.lower_bound({blob, 0}); sealed != seals_.end() && sealed->first.first == blob;
       ++sealed)
    records.insert(sealed->second.seq);
  return records;
}

Keepers ReplicaMap::keepers_of(const Extent& extent) const {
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
    const ReplicaSet& replicas = sets_.at(sealed->second.seq);
    for (const Rank rank : replicas.holders) part.add_ranks(raw(rank));

    part.set_lost(is_lost(replicas));
  }
  return keepers;
}

std::multimap<Seq, Holding> ReplicaMap::unsynced() {
  catch_up();
  std::multimap<Seq, Holding> found;
  for (const Seq seq : unsynced_) {
    const ReplicaSet& replicas = sets_.at(seq);
    for (const Rank holder : replicas.holders) {
      const auto place = raw(holder) == replicas.consignment.origin() ? found.lower_bound(seq) : found.end();
      if (ledger_.pending().contains(seq))
        found.emplace_hint(place, seq, Holding(holder, replicas.consignment.freeze()));
    }
  }
  return found;
}

bool ReplicaMap::is_lost(const ReplicaSet& replicas) const {
  return is_complete() && replicas.bytes > 0 && replicas.holders.empty() && replicas.takers.empty();
}

std::vector<Seq> ReplicaMap::lost() const {
  std::vector<Seq> records;
  for (const std::set<Seq>* short_of_copies : {&postponed_, &wanting_}) {
    for (const Seq seq : *short_of_copies) {
      if (sets_.contains(seq) && ledger_.pending().contains(seq) && is_lost(sets_.at(seq)))
        records.push_back(seq);
    }
  }
  return records;
}

Seq ReplicaMap::last_depending_on(Rank rank, bool own_too) const {
  for (const auto& [seq, record] : ledger_.pending() | std::views::reverse) {
    if (own_too && record.origin() == raw(rank)) return seq;
    const auto replicas = sets_.find(seq);
    if (replicas == sets_.end() || !record.confirmed() || !replicas->second.holders.contains(rank)) continue;
    if (record.origin() == raw(rank) || !replicas->second.holders.contains(Rank{record.origin()})) return seq;
  }
  return 0;
}

std::map<Rank, uint64_t> ReplicaMap::unprotected_bytes(Seq after) const {
  const size_t asked = cluster_.epoch().charter().copies();
  std::map<Rank, uint64_t> by_origin;
  for (auto item = ledger_.pending().upper_bound(after); item != ledger_.pending().end(); ++item) {
    const auto& [seq, record] = *item;
    uint64_t bytes = seq > noted_ && asked > 1 ? stored_bytes(record.patch()) : 0;
    if (sets_.contains(seq) && sets_.at(seq).holders.size() < asked) bytes += sets_.at(seq).bytes;
    if (bytes > 0) by_origin[Rank{record.origin()}] += bytes;
  }
  return by_origin;
}

bool ReplicaMap::has_single_copies(bool counts_takers) const {
  const auto is_single = [&](const ReplicaSet& replicas, bool with_takers) {
    return replicas.bytes > 0 && replicas.holders.size() + (with_takers ? replicas.takers.size() : 0) < 2;
  };
  if (!counts_takers)
    return std::ranges::any_of(sets_, [&](const auto& item) { return is_single(item.second, false); });
  return std::ranges::any_of(postponed_,
                             [&](Seq seq) { return sets_.contains(seq) && is_single(sets_.at(seq), true); });
}

bool ReplicaMap::any_of_file(FileId file, const std::function<bool(Seq, const ReplicaSet&)>& test) const {
  return by_file_.contains(file) && std::ranges::any_of(by_file_.at(file), [&](Seq seq) {
           return sets_.at(seq).bytes > 0 && test(seq, sets_.at(seq));
         });
}

bool ReplicaMap::is_protected(FileId file, size_t copies) const {
  if (!ledger_.is_draining(file)) return true;
  const Records& pending = ledger_.pending();
  const auto is_unnoted = [&](const auto& item) { return file_of(item.second.entry()) == file; };
  return std::none_of(pending.upper_bound(noted_), pending.end(), is_unnoted) &&
         !any_of_file(file,
                      [&](Seq, const ReplicaSet& replicas) { return replicas.holders.size() < copies; });
}

std::optional<Seq> ReplicaMap::closing_of(Seq seq, bool counts_flush) const {
  const std::set<Seq>& of_file = by_file_.at(sets_.at(seq).file);
  const auto closing = std::find_if(of_file.find(seq), of_file.end(), [&](Seq later) {
    const auto record = ledger_.pending().find(later);
    return record == ledger_.pending().end() || record->second.confirmed() ||
           (counts_flush && record->second.flushed());
  });
  return closing == of_file.end() ? std::nullopt : std::optional(*closing);
}

std::optional<Seq> ReplicaMap::last_closing_for(Rank rank) const {
  Seq last = 0;
  for (const auto& [seq, replicas] : sets_) {
    const Rank origin{replicas.consignment.origin()};
    if (!replicas.holders.contains(rank) || replicas.holders.contains(origin)) continue;
    // A FLUSH may be a forked child's. That of a lost writer is about to be confirmed.
    const auto closing = closing_of(seq, false);
    if (!closing && (cluster_.is_member(origin) || closing_of(seq, true))) return std::nullopt;
    last = std::max(last, closing.value_or(0));
  }
  return last;
}

bool ReplicaMap::is_with_its_writer(Seq seq) const {
  const auto replicas = sets_.find(seq);
  return replicas == sets_.end() ||
         replicas->second.holders.contains(Rank{replicas->second.consignment.origin()});
}

}  // namespace cistern
