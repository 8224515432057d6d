#include "fs/replica/replica_tracker.hpp"

#include <ranges>

namespace cistern::fs {

ReplicaTracker::ReplicaTracker(Term& term, Sequencer& sequencer, ReplicaMap& map)
    : cluster_(term.cluster()), term_(term), sequencer_(sequencer), map_(map) {
  term.serve(this, &ReplicaTracker::on_find);
  term.serve(this, &ReplicaTracker::on_await);
}

Task<> ReplicaTracker::sync(std::vector<Holding> holdings) {
  std::map<Rank, SyncCopies> requests;
  for (const auto& [rank, commit_id] : holdings) requests[rank].add_commit_ids(commit_id);
  const auto ranks = std::views::keys(requests);
  co_await cluster_.on_each({ranks.begin(), ranks.end()}, [&](Rank rank) -> Task<> {
    const auto answer = co_await cluster_.call_with_retry<SyncCopies>(rank, requests.at(rank));
    if (!answer) co_return;
    for (const uint64_t commit_id : answer->commit_ids()) map_.note_synced(commit_id, rank);
  });
}

Task<bool> ReplicaTracker::sync_copies(size_t copies) {
  map_.catch_up();
  const Seq last = map_.last_noted();
  std::vector<Holding> holdings;
  for (const auto& [seq, replicas] : map_.all()) {
    for (const Rank holder : replicas.holders) {
      if (replicas.bytes > 0 && !replicas.synced.contains(holder))
        holdings.emplace_back(holder, replicas.commit_id);
    }
  }
  co_await sync(std::move(holdings));
  co_return map_.is_complete() &&
      std::all_of(map_.all().begin(), map_.all().upper_bound(last), [&](const auto& item) {
        return item.second.bytes == 0 || item.second.synced.size() >= copies;
      });
}

Task<std::vector<BlobId>> ReplicaTracker::release(Records records, bool drop_blobs) {
  map_.catch_up();
  std::map<Rank, Retire> requests;
  std::vector<BlobId> spills;
  for (const Record& record : records.all()) {
    if (record.kind() == Record::WRITE) requests[Rank{record.origin()}].add_commit_ids(record.commit_id());
    if (record.spill() != 0) spills.emplace_back(BlobId{record.spill()});
    for (const StoredExtent& stored_extent : record.dropped()) {
      if (drop_blobs) requests[Rank{stored_extent.holder()}].add_dropped_blobs(stored_extent.blob());
    }
    for (const Rank rank : map_.erase(record)) {
      if (raw(rank) != record.origin()) requests[rank].add_commit_ids(record.commit_id());
    }
  }
  map_.changed().notify_all();

  std::vector<Rank> ranks;
  ranks.reserve(requests.size());
  for (const auto& [rank, request] : requests) ranks.push_back(rank);
  // One that misses it is put right when it next reports what it holds.
  co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
    std::ignore = co_await cluster_.call_with_retry(rank, requests.at(rank));
  });
  co_return spills;
}

Async<CopyState> ReplicaTracker::on_await(const AwaitCopies& request) {
  sequencer_.hurry();
  const FileId file{request.file()};
  const size_t copies = std::max(cluster_.epoch().config().copies(), 2U);
  const auto is_stuck = [&] {
    return map_.any_of_file(file, [&](Seq seq, const ReplicaSet& replicas) {
      return replicas.holders.size() < copies && replicas.takers.empty() && !map_.wanting().contains(seq);
    });
  };
  co_await map_.changed().wait_until(
      [&] { return !term_.is_active() || map_.is_protected(file, copies) || is_stuck(); }, 500ms);
  if (!term_.holds_lease()) co_return fail(ErrorKind::kWrongNode);
  CopyState state;
  state.set_done(map_.is_protected(file, copies));
  state.set_stuck(is_stuck());
  co_return state;
}

Async<ReplicaLocations> ReplicaTracker::on_find(const LocateReplicas& request) {
  map_.catch_up();
  co_return map_.locations_of(request.extent());
}

}  // namespace cistern::fs
