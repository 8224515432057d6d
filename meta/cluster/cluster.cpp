#include "meta/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

namespace cistern::meta {

Cluster::Cluster(Loop& loop, Rpc& rpc, Alerts& alerts, Member self, Duration peer_timeout)
    : loop_(loop),
      rpc_(rpc),
      alerts_(alerts),
      self_(std::move(self)),
      peer_timeout_(peer_timeout),
      detours_(loop, rpc, alerts, peer_timeout),
      lease_end_(Clock::now()),
      epoch_changed_(loop) {
  self_.set_address(rpc.address());
  rpc.serve(this, &Cluster::on_announce);
  rpc.serve(this, &Cluster::on_forward);
}

void Cluster::adopt(const EpochUpdate& update) {
  if (update.has_whole()) adopt(update.whole());
  for (const EpochDifference& difference : update.differences()) {
    if (epoch_.number() > 0 && difference.epoch().number() == epoch_.number() + 1)
      adopt(with_difference(epoch_, difference));
  }
}

void Cluster::adopt(Epoch epoch) {
  const Member* const own = find_member(epoch, self());
  const bool is_in = own != nullptr && same_process(*own, self_);
  if (epoch.number() <= epoch_.number() || (epoch_.number() == 0 ? !is_in : epoch.job() != epoch_.job()))
    return;
  const Epoch before = std::exchange(epoch_, std::move(epoch));
  places_.clear();
  for (int place = 0; place < epoch_.members_size(); ++place)
    places_.emplace(Rank{epoch_.members(place).rank()}, place);
  is_in_ = is_in;
  tenure_ = is_in ? tenure_of(self()) : 0;
  holds_journal_ = is_in && holds_journal(epoch_, self_.rank());
  if (holds_journal_) history_.note(before, epoch_);
  settle_lease(before);
  spdlog::info("epoch {}: {} members, sequencer {}{}", epoch_.number(), epoch_.members_size(),
               epoch_.sequencer(), is_in ? "" : ", without this node");
  for (const Member& earlier : before.members()) {
    const Member* const now = member(Rank{earlier.rank()});
    if (!is_in || now == nullptr || !same_process(*now, earlier)) rpc_.hang_up(earlier.address());
  }
  for (const Listener& listener : listeners_) listener(before);
  epoch_changed_.notify_all();
}

const Member* Cluster::member(Rank rank) const {
  const auto place = places_.find(rank);
  return place == places_.end() ? nullptr : &epoch_.members(place->second);
}

void Cluster::settle_lease(const Epoch& before) {
  if (is_sequencer() && !epoch_.has_follower()) {
    lease_end_ = Instant::max();
  } else if (!is_in_) {
    lease_end_ = std::min(lease_end_.load(), Clock::now());
  } else if (has_arrived(self(), before)) {
    lease_end_ = Clock::now();
  } else {
    limit_lease();
  }
}

bool Cluster::has_arrived(Rank rank, const Epoch& before) const {
  return is_member(rank) && joined_in(rank) > before.number();
}

void Cluster::renew_lease(Instant asked) {
  if (!is_in_) return;
  const bool had_it = has_lease();
  lease_end_ = std::max(lease_end_.load(), asked + lease_length());
  if (!had_it) epoch_changed_.notify_all();
}

Async<> Cluster::await_lease_in(uint64_t tenure) {
  while (!has_lease_in(tenure)) {
    if (!is_in_ || tenure != tenure_of(self()) || is_cut_off()) co_return fail(ErrorKind::kWrongNode);
    co_await epoch_changed_.wait(kLongestPause);
  }
  co_return Result<>{};
}

Async<> Cluster::await_lease() {
  while (!has_lease()) {
    if (is_cut_off()) co_return fail(EIO, "{}", absence(self()).error().text());
    co_await epoch_changed_.wait(kLongestPause);
  }
  co_return Result<>{};
}

std::vector<Rank> Cluster::ranks() const {
  std::vector<Rank> found;
  for (const Member& one : epoch_.members()) found.push_back(Rank{one.rank()});
  return found;
}

Task<> Cluster::on_each(std::vector<Rank> ranks, std::function<Task<>(Rank)> work) {
  std::ignore = co_await for_each_concurrently(loop_, ranks.size(), 64, [&](size_t index) -> Async<> {
    co_await work(ranks[index]);
    co_return Result<>{};
  });
}

Rank Cluster::holder(Role role) const { return role ? home_of(epoch_, *role) : Rank{epoch_.sequencer()}; }

const Member* Cluster::detour_to(Rank rank) const {
  const Rank sequencer{epoch_.sequencer()};
  return rank == self() || rank == sequencer || self() == sequencer ? nullptr : member(sequencer);
}

uint64_t Cluster::joined_in(Rank rank) const {
  const Member* const found = member(rank);
  return found == nullptr ? 0 : found->joined();
}

Failure Cluster::absence(Rank rank) const {
  if (is_in_ && rank != self())
    return fail(ErrorKind::kUnreachable, "rank {} is no longer in the job", raw(rank));
  return fail(ErrorKind::kUnreachable, "this node has lost touch with the job");
}

Failure Cluster::unanswered(Rank rank, const Error& error) const {
  if (error.kind == ErrorKind::kWrongNode) return absence(self());
  return fail(ErrorKind::kUnreachable, "rank {}: {}", raw(rank), error.text());
}

void Cluster::note_failed_transfer(Rank rank, const Error& error) {
  if (!is_unreachable(error) || !is_in_ || !is_member(rank)) return;
  alerts_.note_failure(Alerts::Kind::kTransfer,
                       fmt::format("transfers from rank {} on {} keep failing: {}; if that node is up, check "
                                   "the network with `cistern doctor BACKING` on all nodes",
                                   raw(rank), printable(member(rank)->host()), error.text()));
}

Task<bool> Cluster::is_worth_waiting_for(Rank rank, uint64_t joined) {
  const auto is_there = [&] { return is_in_ && joined != 0 && joined_in(rank) == joined; };
  if (is_there()) co_await epoch_changed_.wait(std::min(kLongestPause, peer_timeout_ / 20));
  co_return is_there() && !is_cut_off();
}

Task<bool> Cluster::is_worth_retrying(Role role, Rank asked, const Error& error, Attempts& attempts) {
  if (!attempts.give_up || holder(role) != asked) attempts = {Clock::now() + failover_timeout()};
  // A node that had died would have been excluded by now.
  if (Clock::now() > *attempts.give_up - failover_timeout() / 2) note_failed_transfer(asked, error);
  if (is_cut_off() || Clock::now() > *attempts.give_up) co_return false;
  if (holder(role) == asked) co_await epoch_changed_.wait(attempts.backoff.next());
  co_return true;
}

Async<> Cluster::on_announce(const Announce& announce) {
  adopt(announce.update());
  const auto is_known = [&] { return epoch_.number() >= announce.number(); };
  // A founder is about to fetch the first one from another.
  if (announce.number() == 1) co_await epoch_changed_.wait_until(is_known, peer_timeout_ / 10);
  co_return is_known() ? Result<>{} : fail(EAGAIN);
}

Async<Bytes> Cluster::on_forward(const Forward& forward) {
  const Rank rank{forward.rank()};
  const Member* const callee = member(rank);
  if (callee == nullptr || !is_in_ || rank == self()) co_return absence(rank);
  const Duration timeout = std::min<uint64_t>(forward.timeout_ms(), kNoDeadline / 1ms) * 1ms;
  co_return co_await rpc_.pass_on(callee->address(), Method{forward.method()}, Bytes::from(forward.request()),
                                  timeout);
}

}  // namespace cistern::meta
