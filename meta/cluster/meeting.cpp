#include "meta/cluster/meeting.hpp"

#include <fmt/ranges.h>

namespace cistern {
namespace {

constexpr Duration kPoll = 500ms;
// A node that has not reported for this long has given up.
constexpr Duration kPresence = 4 * kPoll;

}  // namespace

Meeting::Meeting(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, uint32_t nodes,
                 uint64_t backing)
    : cluster_(cluster), directory_(directory), pool_(pool) {
  self_.mutable_member()->set_rank(raw(cluster.self()));
  self_.mutable_member()->set_address(cluster.rpc().address());
  self_.set_nodes(nodes);
  self_.set_backing(backing);
  cluster.rpc().serve(this, &Meeting::on_join);
  cluster.rpc().serve(this, &Meeting::on_identify);
}

Async<> Meeting::attend(Duration timeout, const bool& cancelled) {
  CO_TRY(co_await claim_rank());
  auto met = co_await wait_for_all(timeout, cancelled);
  if (!met) {
    co_await pool_.run([&] {
      directory_.forget_rank(cluster_.self());
      directory_.remove_if_unused();
      return true;
    });
  }
  co_return met;
}

Async<> Meeting::claim_rank() {
  const Rank rank = cluster_.self();
  const Address& own = self_.member().address();
  for (bool replace = false;; replace = true) {
    CO_LET(const Address holder, co_await pool_.run([&] {
      if (replace) directory_.forget_rank(rank);
      return directory_.claim_rank(rank, own);
    }));
    if (holder == own) co_return Result<>{};
    const Identify identify;
    const auto living = co_await cluster_.rpc().call<Member>(holder, identify, cluster_.peer_timeout());
    // One that is only slow to answer is alive.
    if (replace || failed_with(living, ETIMEDOUT) || (living && living->rank() == raw(rank))) {
      co_return fail(
          EEXIST,
          "rank {} of the job in {} is taken by the daemon at {}; give each node its own --rank, and "
          "each job its own --job",
          raw(rank), printable(directory_.path().native()), holder);
    }
  }
}

Async<> Meeting::wait_for_all(Duration timeout, const bool& cancelled) {
  const Instant deadline = Clock::now() + timeout;
  std::string cause = "rank 0 never arrived";
  for (Duration pause = 10ms; Clock::now() < deadline; pause = std::min(2 * pause, kPoll)) {
    if (cancelled) co_return fail(ECANCELED, "stopped by a signal while waiting for the other nodes");
    const auto joined = co_await report();
    if (joined && joined->has_epoch()) {
      cluster_.adopt(joined->epoch());
      co_return Result<>{};
    }
    if (joined) {
      const auto shown = std::span(joined->missing().data(), std::min(joined->missing_size(), 16));
      cause = fmt::format("{} of {} nodes never arrived (rank {})", joined->missing_size(), self_.nodes(),
                          fmt::join(shown, ", "));
      continue;
    }
    const Error& error = joined.error();
    if (error.code == EINVAL) co_return Failure(error);
    // Rank 0's file may be missing, or left by an earlier job.
    if (error.code != ENOENT && !cause.contains(" of "))
      cause = "rank 0 never arrived (" + error.text() + ")";
    co_await cluster_.loop().sleep(pause);
  }
  co_return fail(ETIMEDOUT,
                 "{} within {} s; start all nodes with the same --job, --nodes and --job-dir ({}), or raise "
                 "--meet-timeout",
                 cause, timeout / 1s, printable(directory_.path().native()));
}

Async<Joined> Meeting::report() {
  CO_LET(const Address first, co_await pool_.run([&] { return directory_.address_of(Rank{0}); }));
  co_return co_await cluster_.rpc().call<Joined>(first, self_, cluster_.peer_timeout());
}

std::vector<uint32_t> Meeting::missing() const {
  std::vector<uint32_t> ranks;
  for (uint32_t rank = 0; rank < self_.nodes(); ++rank) {
    const auto arrival = arrivals_.find(rank);
    if (arrival == arrivals_.end() || Clock::now() - arrival->second.heard > kPresence) ranks.push_back(rank);
  }
  return ranks;
}

Async<> Meeting::form() {
  Epoch nobody;
  for (const auto& [rank, arrival] : arrivals_) {
    Member& member = *nobody.add_members();
    member.set_rank(rank);
    member.set_address(arrival.address);
  }
  const Epoch first = without(nobody, {});
  forming_ = true;
  const auto claimed = co_await pool_.run([&] { return directory_.claim_epoch(first); });
  forming_ = false;
  if (!claimed) co_return fail(EINVAL, "{}; name another folder with --job-dir", claimed.error().text());
  cluster_.adopt(first);
  co_return Result<>{};
}

Async<Joined> Meeting::on_join(const Join& join) {
  if (cluster_.self() != Rank{0}) co_return fail(kWrongNode, "its address now belongs to another rank");
  if (join.nodes() != self_.nodes() || join.member().rank() >= self_.nodes()) {
    co_return fail(EINVAL, "rank 0 was started with --nodes {}; give all nodes the same number",
                   self_.nodes());
  }
  if (join.backing() != self_.backing()) {
    co_return fail(EINVAL, "rank 0 mounts another backing directory; give each job its own --job");
  }
  if (cluster_.epoch().number() == 0 && !forming_) {
    arrivals_[join.member().rank()] = {join.member().address(), Clock::now()};
    if (missing().empty()) CO_TRY(co_await form());
  }
  if (cluster_.epoch().number() == 0)
    co_await cluster_.epoch_changed().wait(std::min(kPoll, cluster_.peer_timeout() / 2));

  Joined joined;
  if (cluster_.epoch().number() == 0) {
    for (const uint32_t rank : missing()) joined.add_missing(rank);
    co_return joined;
  }
  const Member* const member = find_member(cluster_.epoch(), Rank{join.member().rank()});
  if (member == nullptr || member->address() != join.member().address()) {
    co_return fail(EINVAL,
                   "the job is already running, and rank {} can't rejoin it; unmount its other nodes first",
                   join.member().rank());
  }
  *joined.mutable_epoch() = cluster_.epoch();
  co_return joined;
}

Async<Member> Meeting::on_identify(const Identify& /*request*/) { co_return self_.member(); }

}  // namespace cistern
