#include "meta/shard/home_directories.hpp"

#include <algorithm>

namespace cistern::meta {

HomeDirectories::HomeDirectories(Cluster& cluster, ShardTable& rows, Duration interval)
    : cluster_(cluster), rows_(rows), interval_(interval), progressed_(cluster.loop()) {
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void HomeDirectories::start_epoch(const Epoch& before) {
  // In an epoch that this node has missed, any directory may have been elsewhere.
  const bool missed_one = cluster_.epoch().number() != before.number() + 1;
  for (auto& [id, directory] : directories_) {
    // A change may have come for it before this node knew of the epoch that makes it the home.
    const bool was_elsewhere = !before.members().empty() && home_of(before, raw(id)) != cluster_.self();
    if (missed_one || was_elsewhere || !cluster_.is_home(raw(id)))
      directory.history = HomeDirectory::History::kMissing;
  }
}

Async<> HomeDirectories::inherit(FileId id) {
  HomeDirectory& directory = at(id);
  while (serves(id) && directory.history != HomeDirectory::History::kKnown) {
    if (directory.history == HomeDirectory::History::kAskedFor) {
      co_await progressed_.wait(100ms);
      continue;
    }
    directory.history = HomeDirectory::History::kAskedFor;
    const uint64_t epoch = cluster_.epoch().number();
    const auto read = co_await read_history(id);
    if (epoch != cluster_.epoch().number() && directory.history != HomeDirectory::History::kAskedFor)
      continue;
    directory.history = read && epoch == cluster_.epoch().number() ? HomeDirectory::History::kKnown
                                                                   : HomeDirectory::History::kMissing;
    progressed_.notify_all();
    CO_TRY(read);
  }
  if (!serves(id)) co_return fail(ErrorKind::kWrongNode);
  co_return Result<>{};
}

Async<> HomeDirectories::read_history(FileId id) {
  ReadChanges request;
  request.set_directory(raw(id));
  request.set_epoch(cluster_.epoch().number());
  for (;;) {
    CO_LET(const Apply page,
           co_await cluster_.call<Apply>(Rank{cluster_.epoch().sequencer()}, request, kNoDeadline));
    if (page.effects().empty()) co_return Result<>{};
    Batch batch;
    for (const Effect& effect : page.effects()) rows_.put(batch, effect);
    CO_TRY(rows_.write(batch));
    HomeDirectory& directory = at(id);
    directory.inherited = true;
    // The job may have been dead for days.
    if (made_by_job(id)) directory.next_check = Clock::now();
    request.set_from(page.effects().rbegin()->entry().name() + '\0');
  }
}

HomeDirectory& HomeDirectories::at(FileId id) {
  const auto [place, fresh] = directories_.try_emplace(id);
  if (fresh && made_by_job(id)) place->second.state = HomeDirectory::State::kListed;
  if (fresh && cluster_.members_have_changed()) place->second.history = HomeDirectory::History::kMissing;
  if (fresh) place->second.next_check = Clock::now() + interval_;
  return place->second;
}

uint64_t HomeDirectories::lease_ms(const HomeDirectory& directory) const {
  return std::max(directory.next_check - Clock::now(), interval_ / 30) / 1ms;
}

Async<> HomeDirectories::recall(const Apply& apply) {
  std::map<HomeDirectory*, std::set<Rank>> lessees;
  std::set<Rank> holders;
  for (const Effect& effect : apply.effects()) {
    if (effect.everywhere()) {
      holders.insert(cluster_.self());
      continue;
    }
    HomeDirectory& directory = at(parent_of(effect.entry()));
    directory.changed = Clock::now();
    lessees.try_emplace(&directory);
    if (!effect.in_kernels()) continue;
    holders.insert(directory.readers.begin(), directory.readers.end());
    // An earlier home's readers are unknown.
    if (cluster_.members_have_changed()) {
      for (const Rank rank : cluster_.ranks()) holders.insert(rank);
    }
  }
  // When all nodes save into one directory, the first change recalls its leases, and the others wait for
  // that.
  while (std::ranges::any_of(lessees, [](const auto& item) { return item.first->is_recalling; }))
    co_await progressed_.wait();
  for (auto& [directory, ranks] : lessees) {
    ranks.swap(directory->lessees);
    directory->is_recalling = !ranks.empty();
    holders.insert(ranks.begin(), ranks.end());
  }
  const auto recalled = co_await recall_from(std::move(holders), apply);
  for (auto& [directory, ranks] : lessees) {
    if (ranks.empty()) continue;
    if (!recalled) directory->lessees.merge(ranks);
    directory->is_recalling = false;
    progressed_.notify_all();
  }
  co_return recalled;
}

Async<> HomeDirectories::recall_from(std::set<Rank> holders, const Apply& apply) {
  std::erase_if(holders, [&](Rank rank) { return !cluster_.is_member(rank); });
  if (holders.empty()) co_return Result<>{};
  Recall request;
  *request.mutable_effects() = apply.effects();
  request.set_origin(apply.origin());
  const std::vector<Rank> ranks(holders.begin(), holders.end());
  bool missed = false;
  co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
    // One that is excluded meanwhile has lost its lease, and forgets all that it knew before it returns.
    const auto recalled = co_await cluster_.call_with_retry(rank, request);
    missed = missed || (!recalled && !cluster_.has_lease());
  });
  co_return missed ? fail(ErrorKind::kWrongNode) : Result<>{};
}

}  // namespace cistern::meta
