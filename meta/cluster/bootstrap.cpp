#include "meta/cluster/bootstrap.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace cistern::meta {
namespace {

constexpr Duration kPoll = 500ms;
// A node that has not reported for this long has given up.
constexpr Duration kPresence = 4 * kPoll;
constexpr int kMaxMissingNamed = 16;
// So many founders get the first epoch from each.
constexpr uint32_t kFoundersFanOut = 8;

Result<> check_birth_times(const Epoch& epoch, const JobConfig& own) {
  if (!epoch.config().birth_times() || own.birth_times()) return {};
  return fail(
      EINVAL,
      "the job knows files by their birth times, which this machine's client of the backing store does "
      "not give; use a machine like the job's other nodes");
}

}  // namespace

Bootstrap::Bootstrap(Cluster& cluster, JobDirectory& directory, BlockingPool& pool, Rejoiner& rejoiner)
    : cluster_(cluster), directory_(directory), pool_(pool), rejoiner_(rejoiner), config_(rejoiner.config()) {
  cluster.rpc().serve(this, &Bootstrap::on_join);
  cluster.rpc().serve(this, &Bootstrap::on_fetch);
  cluster.rpc().serve(this, &Bootstrap::on_identify);
}

Async<> Bootstrap::attend(RecoveryInfo recovery_info, Duration timeout, const bool& cancelled) {
  rejoiner_.begin_waiting();
  CO_TRY(co_await claim_rank(Clock::now() + timeout));
  auto met = co_await wait_for_all(recovery_info, timeout, cancelled);
  if (!met) {
    co_await pool_.run([&] {
      directory_.forget_rank(cluster_.self());
      directory_.remove_if_unused();
    });
  }
  co_return met;
}

Async<> Bootstrap::claim_rank(Instant deadline) {
  const Rank rank = cluster_.self();
  const Address& own = cluster_.process().address();
  for (bool replace = false;;) {
    CO_LET(const Address holder, co_await pool_.run([&] {
      if (replace) directory_.forget_rank(rank);
      return directory_.claim_rank(rank, own);
    }));
    if (holder == own) co_return Result<>{};
    CO_LET(const Epoch epoch, co_await pool_.run([&] { return directory_.latest_epoch(); }));
    const Member* const member = find_member(epoch, rank);
    const bool is_gone =
        std::ranges::count(epoch.lost(), holder, &Member::address) > 0 ||
        (member != nullptr && member->address() == holder && member->cache() == cluster_.process().cache());
    const Identify identify;
    Result<Member> living = fail(ErrorKind::kUnreachable);
    if (!is_gone) living = co_await cluster_.rpc().call<Member>(holder, identify, cluster_.peer_timeout());
    // One that is only slow to answer is alive, until the job has excluded it.
    const bool silent = failed_with(living, ErrorKind::kNoAnswer);
    if (silent && member != nullptr && !replace && Clock::now() < deadline) continue;
    if (std::exchange(replace, true) || silent || (living && living->rank() == raw(rank))) {
      co_return fail(
          EEXIST,
          "rank {} of the job in {} is taken by the daemon at {}; give each node its own --rank, and "
          "each job its own --job",
          raw(rank), printable(directory_.path().native()), holder);
    }
  }
}

Async<> Bootstrap::wait_for_all(RecoveryInfo recovery_info, Duration timeout, const bool& cancelled) {
  const Instant deadline = Clock::now() + timeout;
  const auto is_in = [this] { return cluster_.is_member(cluster_.self()); };
  Epoch latest;
  for (Backoff backoff(10ms, kPoll); Clock::now() < deadline;) {
    if (cancelled) co_return fail(ECANCELED, "stopped by a signal while waiting for the other nodes");
    CO_LET(latest, co_await pool_.run([&] { return directory_.latest_epoch(); }));
    if (recovery_info.bound) CO_TRY(check_birth_times(latest, config_));
    cluster_.adopt(latest);
    job_is_running_ = false;
    if (!is_in() && !latest.members().empty()) {
      CO_LET(job_is_running_, co_await rejoiner_.return_to(latest, recovery_info));
    }
    if (is_in()) co_return Result<>{};
    if (recovery_info.bound && latest.members().empty() && latest.planted() == 0 &&
        mentions(latest, cluster_.process().cache()))
      co_return fail(ECANCELED, "its job has just ended; try again");

    Result<Joined> joined = fail(ENOENT);
    if (!recovery_info.bound && !job_is_running_)
      joined = co_await report(std::min(cluster_.peer_timeout(), deadline + 2 * kPoll - Clock::now()));
    if (joined && joined->has_epoch()) cluster_.adopt(joined->epoch());
    if (joined && !joined->source().empty()) co_await fetch_first_epoch(joined->source());
    if (is_in()) co_return Result<>{};
    if (joined) {
      if (joined->missing_count() > 0) co_await note_missing(*joined);
      continue;
    }
    const Error& error = joined.error();
    if (error.code == EINVAL) co_return Failure(error);
    // Rank 0's file may be missing, or left by an earlier job. Silence says least.
    // Nor does it say much that rank 0 has gone, once it has told why it would.
    const bool says_less =
        error.kind == ErrorKind::kNoAnswer ||
        (network_failure_ && network_failure_->code == ENETUNREACH && is_unreachable(error));
    if (error.code != ENOENT && (!says_less || !network_failure_)) network_failure_ = error;
    co_await cluster_.epoch_changed().wait(backoff.next());
  }
  if (is_in()) co_return Result<>{};
  if (recovery_info.bound && !job_is_running_) {
    co_return fail(
        ErrorKind::kDataLost,
        "the cache holds data of a job whose journal is with {}, which did not come within {} s; run "
        "the same command on all of the job's nodes at once, or, if that journal is gone, `cistern "
        "recover --give-up --cache DIR`",
        describe_holders(latest), timeout / 1s);
  }
  if (job_is_running_) absence_ = "the running job did not take this node in";
  co_return explain_timeout(timeout);
}

Task<> Bootstrap::note_missing(const Joined& joined) {
  arrived_ = config_.nodes() - joined.missing_count();
  const auto shown = std::span(joined.missing().data(), joined.missing_size());
  absence_ = fmt::format("{} of {} nodes never arrived (rank {})", joined.missing_count(), config_.nodes(),
                         fmt::join(shown, ", "));
  if (cluster_.self() != Rank{0}) network_failure_.reset();
  if (cluster_.self() != Rank{0} || shown.empty() || failed_call_backs_ > 0) co_return;
  const auto address = co_await pool_.run([&] { return directory_.address_of(Rank{shown.front()}); });
  if (address && failed_call_backs_ == 0) {
    network_failure_ =
        Error::of(ErrorKind::kNoAnswer,
                  fmt::format("rank {} has given its address as {}, but nothing has come from there",
                              shown.front(), printable(*address)));
  }
}

Failure Bootstrap::explain_timeout(Duration timeout) const {
  const std::string summary = fmt::format("{} within {:g} s", absence_, in_seconds(timeout));
  if (network_failure_ && (is_unreachable(*network_failure_) || network_failure_->code == ENETUNREACH)) {
    return fail(ETIMEDOUT,
                "{}: {}; this node is at {}; if all nodes were running, name a network that they share with "
                "--listen, such as ib0",
                summary, network_failure_->text(), cluster_.process().address());
  }
  return fail(ETIMEDOUT,
              "{}{}; see whether another has failed, check that all can see {} and have the same --job and "
              "--nodes, or raise --meet-timeout",
              summary, network_failure_ ? " (" + network_failure_->text() + ")" : "",
              printable(directory_.path().native()));
}

// A job whose nodes reached each other only one way would start, and then hang.
Async<> Bootstrap::call_back(const Member& member) {
  const auto known = arrivals_.find(member.rank());
  if (known != arrivals_.end() && same_process(known->second.member, member)) co_return Result<>{};
  const Identify identify;
  const auto answer =
      co_await cluster_.rpc().call<Member>(member.address(), identify, cluster_.peer_timeout() / 2);
  if (answer) co_return Result<>{};
  ++failed_call_backs_;
  network_failure_ = Error{ENETUNREACH, fmt::format("rank {} reaches rank 0, but not the other way round: {}",
                                                    member.rank(), answer.error().text())};
  co_return Failure(*network_failure_);
}

Async<Joined> Bootstrap::report(Duration timeout) {
  CO_LET(const Address first, co_await pool_.run([&] { return directory_.address_of(Rank{0}); }));
  Join join;
  *join.mutable_member() = cluster_.process();
  *join.mutable_config() = config_;
  co_return co_await cluster_.rpc().call<Joined>(first, join, timeout);
}

// After a failure it is read from the job directory.
Task<> Bootstrap::fetch_first_epoch(Address source) {
  const FetchEpoch request;
  auto epoch = co_await cluster_.rpc().call<Epoch>(std::move(source), request, 2 * kPoll);
  if (epoch) cluster_.adopt(std::move(*epoch));
}

Joined Bootstrap::roll_call() const {
  Joined joined;
  const Instant now = Clock::now();
  for (uint32_t rank = 0; rank < config_.nodes(); ++rank) {
    const auto arrival = arrivals_.find(rank);
    if (arrival != arrivals_.end() && now - arrival->second.heard <= kPresence) continue;
    if (joined.missing_size() < kMaxMissingNamed) joined.add_missing(rank);
    joined.set_missing_count(joined.missing_count() + 1);
  }
  return joined;
}

Async<> Bootstrap::found() {
  Epoch first = following({});
  const Member& self = cluster_.process();
  first.set_job(config_.lineage_id() << 32U | random_number() >> 32U);
  *first.mutable_config() = config_;
  for (const auto& [rank, arrival] : arrivals_) {
    admit(first, arrival.member, 0);
    if (!arrival.has_birth_times) first.mutable_config()->set_birth_times(false);
  }
  appoint_sequencer(first, Rank{0});
  for (int furthest = -1; const Member& member : first.members()) {
    if (member.rank() == 0 || separation(member, self) <= furthest) continue;
    furthest = separation(member, self);
    first.set_follower(member.rank());
  }

  founding_ = true;
  const auto claimed = co_await pool_.run([&] { return directory_.claim_epoch(first); });
  founding_ = false;
  if (!claimed) co_return fail(EINVAL, "{}; name another folder with --job-dir", claimed.error().text());
  cluster_.adopt(*claimed);
  co_return Result<>{};
}

Result<> Bootstrap::check(const Member& member, const JobConfig& config) const {
  const uint32_t self = raw(cluster_.self());
  if (config.nodes() != config_.nodes() || member.rank() >= config_.nodes())
    return fail(EINVAL, "rank {} was started with --nodes {}; give all nodes the same number", self,
                config_.nodes());
  if (config.backing() != config_.backing())
    return fail(EINVAL, "rank {} mounts another backing directory; give each job its own --job", self);
  if (config.copies() != config_.copies())
    return fail(EINVAL, "rank {} was started with --copies {}; give all nodes the same number", self,
                config_.copies());
  return check_birth_times(cluster_.epoch(), config);
}

Async<Joined> Bootstrap::on_join(const Join& join) {
  if (cluster_.self() != Rank{0})
    co_return fail(ErrorKind::kWrongNode, "its address now belongs to another rank");
  CO_TRY(check(join.member(), join.config()));
  if (cluster_.epoch().number() == 0) CO_TRY(co_await call_back(join.member()));
  if (cluster_.epoch().number() == 0 && !founding_) {
    arrivals_[join.member().rank()] = {join.member(), Clock::now(), join.config().birth_times()};
    if (arrivals_.size() == config_.nodes() && roll_call().missing().empty()) CO_TRY(co_await found());
  }
  if (cluster_.epoch().number() == 0)
    co_await cluster_.epoch_changed().wait(std::min(kPoll, cluster_.peer_timeout() / 2));
  if (cluster_.epoch().number() == 0) {
    if (const Instant began = Clock::now(); began >= next_roll_call_) {
      last_roll_call_ = roll_call();
      next_roll_call_ = began + config_.nodes() * 50us;
    }
    co_return last_roll_call_;
  }
  if (!may_return(cluster_.epoch(), join.member()))
    co_return fail(ErrorKind::kWrongNode, "the job is running already");
  Joined joined;
  const uint32_t rank = join.member().rank();
  const Member* const source =
      rank > kFoundersFanOut ? cluster_.member(Rank{(rank - 1) / kFoundersFanOut}) : nullptr;
  if (source != nullptr) joined.set_source(source->address());
  if (source == nullptr) *joined.mutable_epoch() = cluster_.epoch();
  co_return joined;
}

Async<Epoch> Bootstrap::on_fetch(const FetchEpoch& /*request*/) {
  co_await cluster_.epoch_changed().wait_until([this] { return cluster_.epoch().number() > 0; }, 2 * kPoll);
  co_return cluster_.epoch();
}

Async<Member> Bootstrap::on_identify(const Identify& /*request*/) { co_return cluster_.process(); }

}  // namespace cistern::meta
