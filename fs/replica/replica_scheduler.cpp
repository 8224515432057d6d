#include "fs/replica/replica_scheduler.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kRetryInterval = 1s;
// Small files that are asked for together go in one transfer.
constexpr Duration kBatchingTime = 20ms;
constexpr size_t kMaxRecordsInRequest = 256;
constexpr uint64_t kMaxBytesInRequest = uint64_t{64} << 20U;

}  // namespace

ReplicaScheduler::ReplicaScheduler(Term& term, Sequencer& sequencer, ReplicaMap& map)
    : cluster_(term.cluster()), term_(term), sequencer_(sequencer), map_(map) {
  term.serve(this, &ReplicaScheduler::on_damage);
  term.on_epoch([this](const Epoch& before) { start_epoch(before); });
  term.spawn([this] { return run(); });
}

void ReplicaScheduler::start_epoch(const Epoch& before) {
  if (!term_.is_active()) {
    incarnations_.clear();
    return map_.changed().notify_all();
  }
  map_.catch_up();

  const auto has_gone = [&](Rank rank) {
    return !cluster_.is_member(rank) || cluster_.has_arrived(rank, before);
  };
  std::erase_if(incarnations_, [&](const auto& item) { return has_gone(item.first); });
  std::erase_if(map_.unreported(), has_gone);
  std::erase_if(checked_for_, [&](const auto& item) { return has_gone(item.first); });
  for (const auto& [seq, replicas] : map_.all()) {
    for (const Rank rank : replicas.involved()) {
      if (has_gone(rank)) map_.forget_holder(seq, rank);
    }
    map_.wanting().insert(seq);
  }
  for (const Rank rank : cluster_.ranks()) {
    if (!incarnations_.try_emplace(rank, ++last_incarnation_).second) continue;
    map_.unreported().insert(rank);
    reported_at_ = map_.last_noted();
    term_.spawn([this, rank, incarnation = last_incarnation_] { return collect_report(rank, incarnation); });
  }
}

Task<> ReplicaScheduler::collect_report(Rank rank, uint64_t incarnation) {
  const auto is_current = [&] {
    return incarnations_.contains(rank) && incarnations_.at(rank) == incarnation;
  };
  const RequestBlockReport request;
  auto report = co_await cluster_.call_with_retry<BlockReport>(rank, request);
  while (!report && is_current()) {
    co_await cluster_.loop().sleep(200ms);
    report = co_await cluster_.call_with_retry<BlockReport>(rank, request);
  }
  if (!is_current()) co_return;

  map_.catch_up();
  Retire unneeded;
  std::set<Seq> doubtful;
  for (const BlockReport::Item& item : report->items()) {
    const auto seq = map_.record_of(item.commit_id());
    if (!seq && item.journaled()) unneeded.add_commit_ids(item.commit_id());
    if (seq && item.damaged()) doubtful.insert(*seq);
    if (seq && !item.damaged()) map_.add_holder(map_.at(*seq), rank);
  }
  for (const uint64_t blob : report->stray_blobs()) doubtful.merge(map_.records_in(blob));
  for (const Seq seq : doubtful) {
    if (!map_.at(seq).holders.contains(rank)) enqueue(seq, rank);
  }
  co_await map_.changed().wait_until([&] { return !is_current() || !queues_.contains(rank); });

  // A stray that could not be checked just now stays.
  unneeded.set_strays(std::ranges::none_of(
      map_.all(), [&](const auto& item) { return item.second.suspects.contains(rank); }));
  if (is_current() && (!unneeded.commit_ids().empty() || !report->stray_blobs().empty()))
    std::ignore = co_await cluster_.call_with_retry(rank, unneeded);
  if (is_current()) map_.unreported().erase(rank);
  sequencer_.progressed().notify_all();
}

Task<> ReplicaScheduler::run() {
  for (Instant next_retry; term_.is_active();) {
    map_.catch_up();
    if (Clock::now() >= next_retry) {
      map_.wanting().merge(map_.postponed());
      map_.postponed().clear();
      next_retry = Clock::now() + kRetryInterval;
    }
    // Until then, those that seem to have no copy may have one.
    const bool may_assign = map_.is_complete();
    for (const Seq seq : std::exchange(map_.wanting(), {})) {
      if (!map_.contains(seq) || !map_.is_pending(seq) || map_.at(seq).bytes == 0) continue;
      if (may_assign || seq > reported_at_) {
        assign(seq);
      } else {
        map_.wanting().insert(seq);
      }
    }
    map_.changed().notify_all();
    co_await sequencer_.await_progress(kBatchingTime,
                                       map_.postponed().empty() ? kNoDeadline : next_retry - Clock::now());
  }
}

void ReplicaScheduler::assign(Seq seq) {
  ReplicaSet& replicas = map_.at(seq);
  const auto may_take = [&](Rank rank) {
    if (replicas.is_moving && rank == replicas.origin) return false;
    return !replicas.refused_until.contains(rank) || Clock::now() >= replicas.refused_until.at(rank);
  };
  const auto lacks_copies = [&] {
    return (replicas.is_moving ? replicas.holders_elsewhere() : replicas.holders.size()) +
               replicas.takers.size() <
           cluster_.epoch().config().copies();
  };
  for (const Rank suspect : FewRanks(replicas.suspects)) {
    if (may_take(suspect)) enqueue(seq, suspect);
  }
  while (!replicas.holders.empty() && lacks_copies()) {
    std::set<Rank> taken(replicas.holders.begin(), replicas.holders.end());
    taken.insert(replicas.takers.begin(), replicas.takers.end());
    const auto partner = map_.placement().choose(cluster_.epoch(), taken, may_take);
    if (!partner) break;
    enqueue(seq, *partner);
  }
  if (lacks_copies() || replicas.holders.empty()) map_.postponed().insert(seq);
}

void ReplicaScheduler::enqueue(Seq seq, Rank taker) {
  if (map_.at(seq).takers.contains(taker)) return;
  map_.add_taker(seq, taker);
  const auto [queue, idle] = queues_.try_emplace(taker);
  queue->second.push_back(seq);
  if (idle) term_.spawn([this, taker] { return send_queue(taker); });
}

bool ReplicaScheduler::check_originals(Rank leaver) {
  const auto origin_of = [](const ReplicaSet& replicas) { return replicas.origin; };
  const auto [checked, first] = checked_for_.try_emplace(leaver);
  for (auto item = map_.all().begin(); first && item != map_.all().end(); ++item) {
    const auto& [seq, replicas] = *item;
    if (origin_of(replicas) == leaver || !replicas.holders.contains(leaver) ||
        !replicas.holders.contains(origin_of(replicas)))
      continue;
    map_.forget_holder(seq, origin_of(replicas));
    enqueue(seq, origin_of(replicas));
    checked->second.push_back(seq);
  }
  return std::ranges::none_of(checked->second, [&](Seq seq) {
    return map_.contains(seq) && map_.at(seq).takers.contains(origin_of(map_.at(seq)));
  });
}

Task<> ReplicaScheduler::send_queue(Rank taker) {
  std::deque<Seq>& queue = queues_.at(taker);
  while (!queue.empty() && term_.is_active()) {
    std::vector<Seq> records;
    for (uint64_t bytes = 0;
         !queue.empty() && records.size() < kMaxRecordsInRequest && bytes < kMaxBytesInRequest;
         queue.pop_front()) {
      const auto replicas = map_.all().find(queue.front());
      if (replicas == map_.all().end() || !replicas->second.takers.contains(taker)) continue;
      if (!map_.is_pending(queue.front())) {
        map_.forget_holder(queue.front(), taker);
        continue;
      }
      records.push_back(queue.front());
      bytes += replicas->second.bytes;
    }
    if (!records.empty()) co_await request_copies(taker, std::move(records));
  }
  queues_.erase(taker);
  map_.changed().notify_all();
}

Task<> ReplicaScheduler::request_copies(Rank taker, std::vector<Seq> records) {
  TakeCopies request;
  for (const Seq seq : records) *request.add_specs() = map_.spec_of(seq);
  const uint64_t incarnation = incarnations_.at(taker);
  const auto taken = co_await cluster_.call_with_retry<Taken>(taker, request);
  if (!incarnations_.contains(taker) || incarnations_.at(taker) != incarnation) co_return;

  Retire too_late;
  for (int index = 0; const Seq seq : records) {
    const ReplicaSpec& spec = request.specs(index);
    const int error = taken && index < taken->errors_size() ? taken->errors(index) : EAGAIN;
    ++index;
    if (!map_.contains(seq)) {
      too_late.add_commit_ids(spec.commit_id());
      continue;
    }
    ReplicaSet& replicas = map_.at(seq);
    if (error == 0) {
      map_.add_holder(replicas, taker);
    } else {
      map_.forget_holder(seq, taker);
      replicas.refused_until[taker] = Clock::now() + kRetryInterval;
      if (spec.sources().empty() && error != ENODATA) replicas.suspects.insert(taker);
    }
    if (error != 0 || map_.postponed().contains(seq)) map_.wanting().insert(seq);
  }
  map_.changed().notify_all();
  if (!map_.wanting().empty()) sequencer_.progressed().notify_all();
  if (!too_late.commit_ids().empty()) std::ignore = co_await cluster_.call_with_retry(taker, too_late);
}

Async<> ReplicaScheduler::on_damage(const ReportDamage& report) {
  map_.catch_up();
  for (const uint64_t commit_id : report.commit_ids()) {
    const auto seq = map_.record_of(commit_id);
    if (!seq || !map_.at(*seq).holders.contains(Rank{report.rank()})) continue;
    map_.forget_holder(*seq, Rank{report.rank()});
    enqueue(*seq, Rank{report.rank()});
  }
  co_return Result<>{};
}

}  // namespace cistern::fs
