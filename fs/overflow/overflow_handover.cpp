#include "fs/overflow/overflow_handover.hpp"

namespace cistern::fs {

OverflowHandover::OverflowHandover(Term& term, const Journal& journal, ReplicaMap& map,
                                   ReplicaScheduler& scheduler, ReplicaTracker& tracker)
    : cluster_(term.cluster()),
      term_(term),
      journal_(journal),
      map_(map),
      scheduler_(scheduler),
      tracker_(tracker) {
  term.serve(this, &OverflowHandover::on_hand_over);
}

// Nothing on the store will stand in for a deleted file. And a closed one has been promised all its copies.
bool OverflowHandover::may_move(Seq seq, uint32_t copies) const {
  if (!map_.contains(seq) || map_.at(seq).bytes == 0) return false;
  const auto file = journal_.object(map_.at(seq).file);
  return file && !file->removed() &&
         (copies >= cluster_.epoch().config().copies() || !map_.closing_of(seq, true));
}

Async<HandOver> OverflowHandover::on_hand_over(const HandOver& request) {
  if (!map_.is_complete()) co_return fail(ErrorKind::kWrongNode);
  map_.catch_up();

  const Rank origin{request.origin()};
  std::vector<Seq> records;
  for (const uint64_t commit_id : request.commit_ids()) {
    const auto seq = map_.record_of(commit_id);
    if (!seq || !may_move(*seq, request.copies())) continue;
    map_.at(*seq).is_moving = true;
    scheduler_.assign(records.emplace_back(*seq));
  }
  const auto is_moving = [&](Seq seq) { return map_.contains(seq) && !map_.at(seq).takers.empty(); };
  co_await map_.changed().wait_until([&] { return std::ranges::none_of(records, is_moving); },
                                     cluster_.peer_timeout());

  // A sync of the file has promised that it is on a disk.
  std::vector<Holding> copies;
  for (const Seq seq : records) {
    if (!map_.contains(seq) || map_.at(seq).holders_elsewhere() < request.copies()) continue;
    for (const Rank holder : map_.at(seq).holders) {
      if (holder != origin) copies.emplace_back(holder, map_.at(seq).commit_id);
    }
  }
  co_await tracker_.sync(std::move(copies));
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);

  HandOver handed;
  for (const Seq seq : records) {
    if (!map_.contains(seq)) continue;
    ReplicaSet& replicas = map_.at(seq);
    const uint64_t commit_id = replicas.commit_id;
    // One that is leaving may have been told that nothing depends on it.
    const auto keeps_it = [&](Rank holder) {
      return holder != origin && replicas.synced.contains(holder) && !scheduler_.is_leaving(holder);
    };
    replicas.is_moving = may_move(seq, request.copies()) &&
                         std::cmp_greater_equal(std::ranges::count_if(replicas.holders, keeps_it),
                                                std::max(1U, request.copies()));
    if (!replicas.is_moving) continue;
    map_.forget_holder(seq, origin);
    handed.add_commit_ids(commit_id);
  }
  co_return handed;
}

}  // namespace cistern::fs
