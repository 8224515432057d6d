#include "meta/cluster/rejoiner.hpp"

#include <spdlog/spdlog.h>

namespace cistern::meta {

void Rejoiner::note_restart(const Member& member) {
  if (!has_restarted(member)) restarted_[member.cache()] = member;
}

bool Rejoiner::has_restarted(const Member& member) const {
  const auto restart = restarted_.find(member.cache());
  return restart != restarted_.end() && restart->second.start() > member.start();
}

// Returns whether a holder of the journal is at work.
Async<bool> Rejoiner::ask_holders(Epoch epoch) {
  Rejoin request;
  *request.mutable_member() = cluster_.process();
  *request.mutable_config() = config_;
  request.set_former_member(cluster_.epoch().number() > 0);
  std::vector<Rank> holders{Rank{epoch.sequencer()}};
  if (epoch.has_follower()) holders.push_back(Rank{epoch.follower()});

  Result<bool> at_work = false;
  co_await cluster_.on_each(holders, [&](Rank rank) -> Task<> {
    const Member* const holder = find_member(epoch, rank);
    if (holder == nullptr || holder->cache() == cluster_.process().cache()) co_return;
    // One that has restarted listens elsewhere.
    Address address = holder->address();
    if (!request.former_member())
      address = (co_await pool_.run([&] { return directory_.address_of(rank); })).value_or(address);
    if (address == cluster_.process().address()) address = holder->address();
    const auto joined = co_await cluster_.rpc().call<Joined>(address, request, cluster_.peer_timeout() / 2);
    if (failed_with(joined, ErrorKind::kNoAnswer)) cluster_.rpc().hang_up(address);
    if (joined && joined->has_epoch()) cluster_.adopt(joined->epoch());
    if (joined && at_work) at_work = true;
    if (failed_with(joined, EINVAL) || failed_with(joined, EPERM)) at_work = Failure(joined.error());
  });
  co_return at_work;
}

Async<> Rejoiner::ask_to_return() {
  CO_TRY(co_await ask_holders(cluster_.epoch()));
  co_return Result<>{};
}

Async<bool> Rejoiner::return_to(Epoch epoch, RecoveryInfo recovery_info) {
  CO_LET(const bool is_running, co_await ask_holders(epoch));
  if (is_running) holder_heard_ = Clock::now();
  if (!recovery_info.bound || !recovery_info.has_journal || is_running ||
      cluster_.is_member(cluster_.self()) || !may_resume(epoch))
    co_return is_running;
  const Epoch next = resumed(epoch, recovery_info.last_seq);
  const auto winner = co_await pool_.run([&] { return directory_.claim_epoch(next); });
  if (winner) cluster_.adopt(*winner);
  if (!winner) spdlog::warn("can't resume the job: {}", winner.error().text());
  holder_heard_ = Clock::now();
  co_return false;
}

bool Rejoiner::may_resume(const Epoch& epoch) const {
  const Member& self = cluster_.process();
  const Member* const earlier = find_member(epoch, cluster_.self());
  if (earlier == nullptr || earlier->cache() != self.cache() || !holds_journal(epoch, self.rank()))
    return false;
  if (epoch.members_size() == 1) return true;
  const bool was_sequencer = self.rank() == epoch.sequencer();
  // All leases of those that the next epoch excludes must have ended: see `resumed`.
  const bool excludes_nobody_alive =
      was_sequencer && (earlier->boot() == self.boot() || epoch.members_size() == 2) &&
      (epoch.has_follower() ? has_restarted(*find_member(epoch, Rank{epoch.follower()}))
                            : earlier->boot() == self.boot());
  // The sequencer goes first, since its journal may be the longer.
  return excludes_nobody_alive ||
         Clock::now() - holder_heard_ > cluster_.peer_timeout() * (was_sequencer ? 2 : 3) / 2;
}

Epoch Rejoiner::resumed(const Epoch& epoch, uint64_t last_seq) const {
  const Member& self = cluster_.process();
  // The journal may then have lost its end, which those still alive have been told.
  const bool rebooted = find_member(epoch, cluster_.self())->boot() != self.boot();
  Epoch next = following(epoch);
  for (const Member& member : epoch.members()) {
    if (rebooted || holds_journal(epoch, member.rank())) exclude(next, Rank{member.rank()}, true);
  }
  for (Member& lost : *next.mutable_lost()) lost.set_barred(lost.barred() || rebooted);
  // With them at once, so that their data is not taken for lost.
  for (const Member& member : epoch.members()) {
    if (has_restarted(member) && restarted_.at(member.cache()).rank() == member.rank())
      admit(next, restarted_.at(member.cache()), last_seq);
  }
  admit(next, self, last_seq);
  appoint_sequencer(next, cluster_.self());
  return next;
}

std::string describe_holders(const Epoch& epoch) {
  std::string text;
  for (const Member& member : epoch.members()) {
    if (holds_journal(epoch, member.rank()))
      text +=
          fmt::format("{}rank {} on {}", text.empty() ? "" : " or ", member.rank(), printable(member.host()));
  }
  return text.empty() ? "another node" : text;
}

}  // namespace cistern::meta
