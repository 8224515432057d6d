#include "fs/replica/replica_map.hpp"

#include <ranges>

#include "fs/buffer/blob.hpp"

namespace cistern::fs {

ReplicaMap::ReplicaMap(const Cluster& cluster, const Journal& journal)
    : cluster_(cluster), journal_(journal), changed_(cluster.loop()) {
  note_new_records(false);
}

size_t ReplicaSet::holders_elsewhere() const { return holders.size() - holders.count(origin); }

std::set<Rank> ReplicaSet::involved() const {
  std::set<Rank> ranks(holders.begin(), holders.end());
  ranks.insert(takers.begin(), takers.end());
  ranks.insert(suspects.begin(), suspects.end());
  return ranks;
}

void ReplicaMap::note_new_records(bool at_origin) {
  const Records& pending = journal_.pending();
  for (const Record& record : pending.after(noted_)) add(record, at_origin);
  // A failing disk may have given the records, but not their count.
  noted_ = std::max(journal_.last_seq(), pending.last_seq());
}

void ReplicaMap::add(const Record& record, bool at_origin) {
  if (record.kind() != Record::WRITE || record.commit_id() == 0) return;
  INVARIANT(!contains(record.seq()));
  ReplicaSet& replicas = sets_.try_emplace(sets_.end(), record.seq())->second;
  replicas.file = file_of(record.entry());
  replicas.commit_id = record.commit_id();
  replicas.origin = Rank{record.origin()};
  for (const BlockChecksum& block : record.blocks()) {
    const bool spilled = block.blob() == record.spill();
    blocks_[{block.blob(), block.offset()}] = {block.checksum(), record.seq(), block.length(), spilled};
    if (!spilled) replicas.bytes += block.length();
  }
  by_commit_id_[record.commit_id()] = record.seq();
  by_file_.emplace(replicas.file, record.seq());
  if (replicas.bytes > 0) unsynced_.insert(unsynced_.end(), record.seq());
  if (at_origin) add_holder(replicas, Rank{record.origin()});
  wanting_.insert(wanting_.end(), record.seq());
}

void ReplicaMap::add_holder(ReplicaSet& replicas, Rank rank) {
  if (replicas.holders.insert(rank).second && replicas.takers.erase(rank) == 0)
    placement_.add(rank, replicas.bytes);
  replicas.suspects.erase(rank);
}

void ReplicaMap::forget_holder(Seq seq, Rank rank) {
  ReplicaSet& replicas = sets_.at(seq);
  if (replicas.holders.erase(rank) + replicas.takers.erase(rank) > 0) placement_.remove(rank, replicas.bytes);
  replicas.suspects.erase(rank);
  if (replicas.synced.erase(rank) > 0 && replicas.synced.empty()) unsynced_.insert(seq);
  wanting_.insert(seq);
}

void ReplicaMap::add_taker(Seq seq, Rank rank) {
  ReplicaSet& replicas = sets_.at(seq);
  replicas.takers.insert(rank);
  replicas.suspects.erase(rank);
  placement_.add(rank, replicas.bytes);
}

void ReplicaMap::note_synced(uint64_t commit_id, Rank rank) {
  const auto seq = record_of(commit_id);
  if (!seq || !sets_.at(*seq).holders.contains(rank)) return;
  sets_.at(*seq).synced.insert(rank);
  unsynced_.erase(*seq);
}

std::set<Rank> ReplicaMap::erase(const Record& record) {
  if (!contains(record.seq())) return {};
  const FileId file = sets_.at(record.seq()).file;
  const std::set<Rank> ranks = sets_.at(record.seq()).involved();
  for (const Rank rank : ranks) forget_holder(record.seq(), rank);
  for (const BlockChecksum& block : record.blocks()) blocks_.erase({block.blob(), block.offset()});
  by_commit_id_.erase(record.commit_id());
  unsynced_.erase(record.seq());
  by_file_.erase({file, record.seq()});
  sets_.erase(record.seq());
  return ranks;
}

ReplicaSpec ReplicaMap::spec_of(Seq seq) const {
  const Record record = journal_.pending().at(seq);
  ReplicaSpec spec;
  spec.set_commit_id(record.commit_id());
  spec.set_origin(record.origin());
  spec.set_file(raw(file_of(record.entry())));
  for (const BlockChecksum& block : record.blocks()) {
    if (block.blob() != record.spill()) *spec.add_blocks() = block;
  }
  for (const Rank holder : sets_.at(seq).holders) spec.add_sources(raw(holder));
  return spec;
}

std::optional<Seq> ReplicaMap::record_of(uint64_t commit_id) const {
  const auto found = by_commit_id_.find(commit_id);
  return found == by_commit_id_.end() ? std::nullopt : std::optional(found->second);
}

std::set<Seq> ReplicaMap::records_in(uint64_t blob) const {
  std::set<Seq> records;
  for (auto block = blocks_.lower_bound({blob, 0}); block != blocks_.end() && block->first.first == blob;
       ++block)
    records.insert(block->second.seq);
  return records;
}

ReplicaLocations ReplicaMap::locations_of(const StoredExtent& stored_extent) const {
  auto block = blocks_.upper_bound({stored_extent.blob(), stored_extent.blob_offset()});
  if (block != blocks_.begin() && std::prev(block)->first.first == stored_extent.blob() &&
      std::prev(block)->first.second + std::prev(block)->second.length > stored_extent.blob_offset())
    --block;
  ReplicaLocations locations;
  for (const std::pair end{stored_extent.blob(), stored_extent.blob_offset() + stored_extent.length()};
       block != blocks_.end() && block->first < end; ++block) {
    ReplicaLocations::Part& part = *locations.add_parts();
    part.mutable_block()->set_blob(block->first.first);
    part.mutable_block()->set_offset(block->first.second);
    part.mutable_block()->set_length(block->second.length);
    part.mutable_block()->set_checksum(block->second.checksum);
    if (block->second.spilled) continue;
    const ReplicaSet& replicas = sets_.at(block->second.seq);
    for (const Rank rank : replicas.holders) part.add_ranks(raw(rank));

    part.set_lost(is_lost(replicas));
  }
  return locations;
}

std::multimap<Seq, Holding> ReplicaMap::unsynced() {
  catch_up();
  std::multimap<Seq, Holding> found;
  for (const Seq seq : unsynced_) {
    const ReplicaSet& replicas = sets_.at(seq);
    for (const Rank holder : replicas.holders) {
      const auto place = holder == replicas.origin ? found.lower_bound(seq) : found.end();
      if (journal_.pending().contains(seq))
        found.emplace_hint(place, seq, Holding(holder, replicas.commit_id));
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
      if (sets_.contains(seq) && journal_.pending().contains(seq) && is_lost(sets_.at(seq)))
        records.push_back(seq);
    }
  }
  return records;
}

Seq ReplicaMap::last_depending_on(Rank rank, bool own_too) const {
  for (const Record& record : journal_.pending().all() | std::views::reverse) {
    const Seq seq = record.seq();
    if (record.origin() == raw(rank) &&
        (own_too || (seq > noted_ && record.commit_id() != 0 && record.confirmed())))
      return seq;
    const auto replicas = sets_.find(seq);
    if (replicas == sets_.end() || !record.confirmed() || !replicas->second.holders.contains(rank)) continue;
    if (record.origin() == raw(rank) || !replicas->second.holders.contains(Rank{record.origin()})) return seq;
  }
  return 0;
}

std::map<Rank, uint64_t> ReplicaMap::unprotected_bytes(Seq after) const {
  const size_t asked = cluster_.epoch().config().copies();
  std::map<Rank, uint64_t> by_origin;
  for (const Records::Outline& record : journal_.pending().outlines_after(after)) {
    uint64_t bytes = record.seq > noted_ && asked > 1 ? record.bytes : 0;
    if (const auto known = sets_.find(record.seq);
        known != sets_.end() && known->second.holders.size() < asked)
      bytes += known->second.bytes;
    if (bytes > 0) by_origin[Rank{record.origin}] += bytes;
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
  return std::any_of(by_file_.lower_bound({file, 0}), by_file_.upper_bound({file, UINT64_MAX}),
                     [&](const auto& item) {
                       const ReplicaSet& replicas = sets_.at(item.second);
                       return replicas.bytes > 0 && test(item.second, replicas);
                     });
}

bool ReplicaMap::is_protected(FileId file, size_t copies) const {
  if (!journal_.is_draining(file)) return true;
  return std::ranges::count(journal_.pending().outlines_after(noted_), file, &Records::Outline::file) == 0 &&
         !any_of_file(file,
                      [&](Seq, const ReplicaSet& replicas) { return replicas.holders.size() < copies; });
}

std::optional<Seq> ReplicaMap::closing_of(Seq seq, bool counts_flush) const {
  const FileId file = sets_.at(seq).file;
  const auto end = by_file_.upper_bound({file, UINT64_MAX});
  const auto closing = std::find_if(by_file_.find({file, seq}), end, [&](const auto& later) {
    const auto record = journal_.pending().find(later.second);
    return !record || record->confirmed() || (counts_flush && record->flushed());
  });
  return closing == end ? std::nullopt : std::optional(closing->second);
}

std::optional<Seq> ReplicaMap::last_closing_for(Rank rank) const {
  Seq last = 0;
  for (const auto& [seq, replicas] : sets_) {
    const Rank origin = replicas.origin;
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
  return replicas == sets_.end() || replicas->second.holders.contains(replicas->second.origin);
}

}  // namespace cistern::fs
