// How undrained data gets its copies.

#include "fs/drain/custody.hpp"

namespace cistern {
namespace {

constexpr Duration kRetryInterval = 1s;
constexpr size_t kMostRecordsInRequest = 256;
constexpr uint64_t kMostBytesInRequest = uint64_t{64} << 20U;

}  // namespace

Task<> Custody::run() {
  for (Instant next_retry;;) {
    if (cluster_.is_sequencer()) note_new_records();
    if (Clock::now() >= next_retry) {
      wanting_.merge(postponed_);
      postponed_.clear();
      next_retry = Clock::now() + kRetryInterval;
    }
    // Until then, those that seem to have no copy may have one.
    const bool may_assign = cluster_.is_sequencer() && is_complete();
    for (const Seq seq : std::exchange(wanting_, {})) {
      if (!charges_.contains(seq) || charges_.at(seq).bytes == 0) continue;
      if (may_assign || seq > mustered_at_) {
        assign(seq);
      } else {
        wanting_.insert(seq);
      }
    }
    changed_.notify_all();
    co_await sequencer_.progressed().wait(postponed_.empty() ? kNoDeadline : next_retry - Clock::now());
  }
}

void Custody::assign(Seq seq) {
  Charge& charge = charges_.at(seq);
  const auto may_take = [&](Rank rank) {
    if (charge.is_moving && raw(rank) == charge.consignment.origin()) return false;
    return !charge.refused_until.contains(rank) || Clock::now() >= charge.refused_until.at(rank);
  };
  const auto lacks_copies = [&] {
    return (charge.is_moving ? charge.holders_elsewhere() : charge.holders.size()) + charge.takers.size() <
           cluster_.epoch().charter().copies();
  };
  for (const Rank suspect : std::set(charge.suspects)) {
    if (may_take(suspect)) enqueue(seq, suspect);
  }
  while (!charge.holders.empty() && lacks_copies()) {
    std::set<Rank> taken = charge.holders;
    taken.insert(charge.takers.begin(), charge.takers.end());
    const auto partner = choice_.choose(cluster_.epoch(), taken, may_take);
    if (!partner) break;
    enqueue(seq, *partner);
  }
  if (lacks_copies() || charge.holders.empty()) postponed_.insert(seq);
}

void Custody::enqueue(Seq seq, Rank taker) {
  Charge& charge = charges_.at(seq);
  if (!charge.takers.insert(taker).second) return;
  charge.suspects.erase(taker);
  choice_.add(taker, charge.bytes);
  const auto [queue, idle] = queues_.try_emplace(taker);
  queue->second.push_back(seq);
  if (idle) cluster_.loop().spawn([this, taker] { return send_queue(taker); });
}

bool Custody::check_originals(Rank leaver) {
  const auto origin_of = [](const Charge& charge) { return Rank{charge.consignment.origin()}; };
  const auto [checked, first] = checked_for_.try_emplace(leaver);
  for (auto item = charges_.begin(); first && item != charges_.end(); ++item) {
    const auto& [seq, charge] = *item;
    if (origin_of(charge) == leaver || !charge.holders.contains(leaver) ||
        !charge.holders.contains(origin_of(charge)))
      continue;
    forget_holder(seq, origin_of(charge));
    enqueue(seq, origin_of(charge));
    checked->second.push_back(seq);
  }
  return std::ranges::none_of(checked->second, [&](Seq seq) {
    return charges_.contains(seq) && charges_.at(seq).takers.contains(origin_of(charges_.at(seq)));
  });
}

Task<> Custody::send_queue(Rank taker) {
  std::deque<Seq>& queue = queues_.at(taker);
  while (!queue.empty()) {
    std::vector<Seq> records;
    for (uint64_t bytes = 0;
         !queue.empty() && records.size() < kMostRecordsInRequest && bytes < kMostBytesInRequest;
         queue.pop_front()) {
      const auto charge = charges_.find(queue.front());
      if (charge == charges_.end() || !charge->second.takers.contains(taker)) continue;
      records.push_back(queue.front());
      bytes += charge->second.bytes;
    }
    if (!records.empty()) co_await consign(taker, std::move(records));
  }
  queues_.erase(taker);
  changed_.notify_all();
}

Task<> Custody::consign(Rank taker, std::vector<Seq> records) {
  TakeCopies request;
  for (const Seq seq : records) {
    const Charge& charge = charges_.at(seq);
    Consignment& consignment = *request.add_consignments() = charge.consignment;
    for (const Rank holder : charge.holders) consignment.add_sources(raw(holder));
  }
  const uint64_t ticket = tickets_.at(taker);
  const auto taken = co_await cluster_.insist<Taken>(taker, request);
  if (!tickets_.contains(taker) || tickets_.at(taker) != ticket) co_return;

  Retire too_late;
  for (int index = 0; const Seq seq : records) {
    const Consignment& consignment = request.consignments(index);
    const int error = taken && index < taken->errors_size() ? taken->errors(index) : EAGAIN;
    ++index;
    if (!charges_.contains(seq)) {
      too_late.add_freezes(consignment.freeze());
      continue;
    }
    Charge& charge = charges_.at(seq);
    if (error == 0) {
      add_holder(charge, taker);
    } else {
      forget_holder(seq, taker);
      charge.refused_until[taker] = Clock::now() + kRetryInterval;
      if (consignment.sources().empty() && error != ENODATA) charge.suspects.insert(taker);
    }
    if (error != 0 || postponed_.contains(seq)) wanting_.insert(seq);
  }
  changed_.notify_all();
  if (!wanting_.empty()) sequencer_.progressed().notify_all();
  if (!too_late.freezes().empty()) std::ignore = co_await cluster_.insist(taker, too_late);
}

}  // namespace cistern
