#include "meta/shard/lease_holders.hpp"

namespace cistern::meta {

LeaseHolders::Holders& LeaseHolders::at(FileId directory) {
  std::shared_ptr<Holders>& holders = directories_[directory];
  if (!holders) holders = std::make_shared<Holders>(AsyncCondVar(cluster_.loop()));
  return *holders;
}

Async<> LeaseHolders::recall(const Recall& recall, std::set<Rank> others) {
  const auto found =
      recall.has_directory() ? directories_.find(FileId{recall.directory()}) : directories_.end();
  if (found == directories_.end()) co_return co_await send(recall, std::move(others));
  const std::shared_ptr<Holders> holders = found->second;
  if (concerns_kernels(recall)) others.insert(holders->readers.begin(), holders->readers.end());
  // The leases that another change is recalling have yet to end.
  while (holders->is_recalling) co_await holders->recalled.wait();
  std::set<Rank> lessees = std::exchange(holders->lessees, {});
  if (lessees.empty()) co_return co_await send(recall, std::move(others));
  others.insert(lessees.begin(), lessees.end());
  holders->is_recalling = true;
  const auto recalled = co_await send(recall, std::move(others));
  if (!recalled) holders->lessees.merge(lessees);
  holders->is_recalling = false;
  holders->recalled.notify_all();
  co_return recalled;
}

Async<> LeaseHolders::send(const Recall& recall, std::set<Rank> holders) {
  std::erase_if(holders, [&](Rank rank) { return !cluster_.is_member(rank); });
  if (holders.empty()) co_return Result<>{};
  const std::vector<Rank> ranks(holders.begin(), holders.end());
  bool missed = false;
  co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
    // One that is excluded meanwhile has lost its lease, and forgets all that it knew before it returns.
    const auto recalled = co_await cluster_.call_with_retry(rank, recall);
    missed = missed || failed_with(recalled, ErrorKind::kWrongNode) || (!recalled && !cluster_.has_lease());
  });
  co_return missed ? fail(ErrorKind::kWrongNode) : Result<>{};
}

}  // namespace cistern::meta
