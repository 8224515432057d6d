#include "meta/shard/home_directories.hpp"

#include <algorithm>

namespace cistern::meta {

HomeDirectories::HomeDirectories(Cluster& cluster, ShardTable& rows, Duration interval)
    : cluster_(cluster), rows_(rows), interval_(interval), holders_(cluster), progressed_(cluster.loop()) {
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void HomeDirectories::start_epoch(const Epoch& before) {
  // In an epoch that this node has missed, any directory may have been elsewhere.
  const bool missed_one = cluster_.epoch().number() != before.number() + 1;
  for (auto& [id, directory] : directories_) {
    // A change may have come for it before this node knew of the epoch that makes it the home.
    const bool was_elsewhere = !before.members().empty() && home_of(before, raw(id)) != cluster_.self();
    if (missed_one || was_elsewhere || directory.is_busy() || !cluster_.is_home(raw(id)))
      directory.history = HomeDirectory::History::kMissing;
    directory.spell_begun = directory.spell_ended = 0;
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
    CO_LET(const History page,
           co_await cluster_.call<History>(Rank{cluster_.epoch().sequencer()}, request, kNoDeadline));
    HomeDirectory& directory = at(id);
    Batch batch;
    if (directory.is_touched) rows_.erase_pruned(batch, {id, request.from()}, page);
    for (const Entry& entry : page.entries()) rows_.put_if_newer(batch, entry);
    CO_TRY(rows_.write(std::move(batch)));
    if (page.entries().empty()) co_return Result<>{};
    directory.inherited = directory.is_touched = true;
    // The job may have been dead for days.
    if (made_by_job(id)) directory.next_check = Clock::now();
    request.set_from(page.entries().rbegin()->name() + '\0');
  }
}

Async<> HomeDirectories::catch_up(FileId id) {
  if (!at(id).is_busy()) co_return Result<>{};
  CatchUp request;
  request.set_directory(raw(id));
  request.set_epoch(cluster_.epoch().number());
  co_return co_await cluster_.call(Rank{cluster_.epoch().sequencer()}, request, kNoDeadline);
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
  const auto directory_of_effect = [](const Effect& effect) {
    return effect.everywhere() ? std::nullopt : std::optional(parent_of(effect.entry()));
  };
  for (auto effect = apply.effects().begin(); effect != apply.effects().end();) {
    const std::optional<FileId> id = directory_of_effect(*effect);
    Recall request;
    request.set_origin(apply.origin());
    for (; effect != apply.effects().end() && directory_of_effect(*effect) == id; ++effect)
      *request.add_effects() = *effect;
    std::set<Rank> others;
    if (id) {
      request.set_directory(raw(*id));
      HomeDirectory& directory = at(*id);
      directory.changed_before = std::exchange(directory.changed, Clock::now());
    } else {
      others.insert(cluster_.self());
    }
    // An earlier home's readers are unknown, and so are an earlier relay's.
    if (id && concerns_kernels(request) && cluster_.members_have_changed()) {
      for (const Rank rank : cluster_.ranks()) others.insert(rank);
    }
    CO_TRY(co_await holders_.recall(request, std::move(others)));
  }
  co_return Result<>{};
}

}  // namespace cistern::meta
