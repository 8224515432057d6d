// How a node whose disk is full gets other nodes to hold its undrained data in its stead.
#include "fs/drain/custody.hpp"

namespace cistern {

size_t Custody::Charge::holders_elsewhere() const {
  return holders.size() - holders.count(Rank{consignment.origin()});
}

std::optional<Seq> Custody::closing_of(Seq seq, bool counts_flush) const {
  const std::set<Seq>& of_file = by_file_.at(charges_.at(seq).file);
  const auto closing = std::find_if(of_file.find(seq), of_file.end(), [&](Seq later) {
    const auto record = ledger_.pending().find(later);
    return record == ledger_.pending().end() || record->second.confirmed() ||
           (counts_flush && record->second.flushed());
  });
  return closing == of_file.end() ? std::nullopt : std::optional(*closing);
}

// Nothing on the store will stand in for a deleted file. And a closed one has been promised all its copies.
bool Custody::may_move(Seq seq, uint32_t copies) const {
  if (!charges_.contains(seq) || charges_.at(seq).bytes == 0) return false;
  const auto file = ledger_.object(charges_.at(seq).file);
  return file && !file->removed() &&
         (copies >= cluster_.epoch().charter().copies() || !closing_of(seq, true));
}

Async<HandOver> Custody::on_hand_over(const HandOver& request) {
  if (!sequencer_.in_office() || !is_complete()) co_return fail(kWrongNode);
  note_new_records();
  const uint64_t term = cluster_.epoch().term();
  const Rank origin{request.origin()};
  std::vector<Seq> records;
  for (const uint64_t freeze : request.freezes()) {
    const auto seq = by_freeze_.find(freeze);
    if (seq == by_freeze_.end() || !may_move(seq->second, request.copies())) continue;
    charges_.at(seq->second).is_moving = true;
    assign(records.emplace_back(seq->second));
  }
  const auto is_moving = [&](Seq seq) { return charges_.contains(seq) && !charges_.at(seq).takers.empty(); };
  co_await changed_.wait_until([&] { return std::ranges::none_of(records, is_moving); },
                               cluster_.peer_timeout());

  // A sync of the file has promised that it is on a disk.
  std::vector<Holding> copies;
  for (const Seq seq : records) {
    if (!charges_.contains(seq) || charges_.at(seq).holders_elsewhere() < request.copies()) continue;
    for (const Rank holder : charges_.at(seq).holders) {
      if (holder != origin) copies.emplace_back(holder, charges_.at(seq).consignment.freeze());
    }
  }
  co_await sync(std::move(copies));
  if (!cluster_.is_sequencer() || cluster_.epoch().term() != term) co_return fail(kWrongNode);

  HandOver handed;
  for (const Seq seq : records) {
    if (!charges_.contains(seq)) continue;
    Charge& charge = charges_.at(seq);
    const uint64_t freeze = charge.consignment.freeze();
    // One that is leaving may have been told that nothing depends on it.
    const auto keeps_it = [&](Rank holder) {
      return holder != origin && charge.synced.contains(holder) && !checked_for_.contains(holder);
    };
    charge.is_moving = may_move(seq, request.copies()) &&
                       std::cmp_greater_equal(std::ranges::count_if(charge.holders, keeps_it),
                                              std::max(1U, request.copies()));
    if (!charge.is_moving) continue;
    forget_holder(seq, origin);
    handed.add_freezes(freeze);
  }
  co_return handed;
}

std::optional<Seq> Custody::last_closing_for(Rank rank) const {
  Seq last = 0;
  for (const auto& [seq, charge] : charges_) {
    const Rank origin{charge.consignment.origin()};
    if (!charge.holders.contains(rank) || charge.holders.contains(origin)) continue;
    // A FLUSH may be a forked child's. That of a lost writer is about to be confirmed.
    const auto closing = closing_of(seq, false);
    if (!closing && (cluster_.is_member(origin) || closing_of(seq, true))) return std::nullopt;
    last = std::max(last, closing.value_or(0));
  }
  return last;
}

bool Custody::is_with_its_writer(Seq seq) const {
  const auto charge = charges_.find(seq);
  return charge == charges_.end() ||
         charge->second.holders.contains(Rank{charge->second.consignment.origin()});
}

}  // namespace cistern
