#include "meta/lock/lock_server.hpp"

namespace cistern::meta {
namespace {

// Between two of these, a waiter's node sees whether its caller has been interrupted.
constexpr Duration kLockWait = 100ms;
constexpr size_t kMaxLocksOnFile = 10'000;

}  // namespace

LockServer::LockServer(Cluster& cluster)
    : cluster_(cluster), gathering_(cluster.loop(), 1), changed_(cluster.loop()) {
  cluster.rpc().serve(this, &LockServer::on_set);
}

Async<> LockServer::enter(uint64_t file) {
  while (cluster_.is_home(file) && table_epoch_ != cluster_.epoch().number()) CO_TRY(co_await gather());
  if (!cluster_.is_home(file) || !cluster_.has_lease()) co_return fail(ErrorKind::kWrongNode);
  co_return Result<>{};
}

Async<> LockServer::gather() {
  const auto turn = co_await gathering_.acquire();
  if (table_epoch_ == cluster_.epoch().number()) co_return Result<>{};
  ListLocks request;
  *request.mutable_epoch() = cluster_.epoch();
  request.set_home(raw(cluster_.self()));
  LockTable gathered;
  Result<> outcome;
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    const auto held = co_await cluster_.call_with_retry<LockList>(rank, request);
    if (!held)
      outcome = fail(ENOLCK, "rank {} does not say which locks it holds: {}", raw(rank), held.error().text());
    if (!held) co_return;
    for (const Lock& lock : held->locks()) gathered.set(lock);
  });
  if (request.epoch().number() != cluster_.epoch().number()) co_return Result<>{};
  CO_TRY(outcome);
  table_ = std::move(gathered);
  answers_.clear();
  table_epoch_ = request.epoch().number();
  co_return Result<>{};
}

Async<LockAnswer> LockServer::on_set(const SetLock& request) {
  const Lock& lock = request.lock();
  CO_TRY(co_await enter(lock.file()));
  for (const Instant end = Clock::now() + kLockWait;
       request.wait() && table_.conflict(lock) && Clock::now() < end;) {
    co_await changed_.wait(end - Clock::now());
    CO_TRY(co_await enter(lock.file()));
  }
  LockAnswer answer;
  answer.set_epoch(table_epoch_);
  if (request.epoch() != table_epoch_) co_return answer;
  Answers& answers = answers_[lock.rank()];
  answers.first_awaited = std::max(answers.first_awaited, request.first_awaited());
  answers.given.erase(answers.given.begin(), answers.given.lower_bound(answers.first_awaited));
  if (request.number() < answers.first_awaited) co_return fail(ECANCELED);
  if (answers.given.contains(request.number())) co_return answers.given.at(request.number());

  if (const auto conflict = table_.conflict(lock)) *answer.mutable_conflict() = *conflict;
  if (!answer.has_conflict() && !request.only_test()) {
    if (lock.mode() != Lock::FREE && table_.count(lock.file()) >= kMaxLocksOnFile)
      co_return fail(ENOLCK, "a file may have at most {} locks", kMaxLocksOnFile);
    table_.set(lock);
    changed_.notify_all();
  }
  answers.given[request.number()] = answer;
  co_return answer;
}

}  // namespace cistern::meta
