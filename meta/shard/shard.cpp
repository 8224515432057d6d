#include "meta/shard/shard.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr size_t kPageEntries = 1024;
// A directory that is being changed grants no leases: each would be recalled at once.
constexpr Duration kCalm = 1s;
// After this, a lookup stops waiting for the listing and asks the backing store for its one name.
constexpr Duration kListingPatience = 100ms;
// A directory of more than a page is listed unasked only once one of so many of its names has been looked up.
constexpr size_t kEntriesPerLookup = 32;

}  // namespace

Shard::Shard(Cluster& cluster, Rows& rows, ListingSource& source, Duration interval)
    : cluster_(cluster), rows_(rows), source_(source), interval_(interval), progressed_(cluster.loop()) {
  cluster.rpc().serve(this, &Shard::on_read);
  cluster.rpc().serve(this, &Shard::on_apply);
  cluster.rpc().serve(this, &Shard::on_recheck);
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void Shard::start_epoch(const Epoch& before) {
  // In an epoch that this node has missed, any directory may have been elsewhere.
  const bool missed_one = cluster_.epoch().number() != before.number() + 1;
  for (auto& [id, directory] : directories_) {
    // A change may have come for it before this node knew of the epoch that makes it the home.
    const bool was_elsewhere = !before.members().empty() && home_of(before, raw(id)) != cluster_.self();
    if (missed_one || was_elsewhere || !cluster_.is_home(raw(id)))
      directory.history = Directory::History::kMissing;
  }
}

Async<> Shard::inherit(FileId id) {
  Directory& directory = directory_at(id);
  while (serves(id) && directory.history != Directory::History::kKnown) {
    if (directory.history == Directory::History::kAskedFor) {
      co_await progressed_.wait(100ms);
      continue;
    }
    directory.history = Directory::History::kAskedFor;
    const uint64_t epoch = cluster_.epoch().number();
    const auto read = co_await read_history(id);
    if (epoch != cluster_.epoch().number() && directory.history != Directory::History::kAskedFor) continue;
    directory.history = read && epoch == cluster_.epoch().number() ? Directory::History::kKnown
                                                                   : Directory::History::kMissing;
    progressed_.notify_all();
    CO_TRY(read);
  }
  if (!serves(id)) co_return fail(kWrongNode);
  co_return Result<>{};
}

Async<> Shard::read_history(FileId id) {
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
    Directory& directory = directory_at(id);
    directory.inherited = true;
    // The job may have been dead for days.
    if (made_by_job(id)) directory.next_check = Clock::now();
    request.set_from(page.effects().rbegin()->entry().name() + '\0');
  }
}

Shard::Directory& Shard::directory_at(FileId id) {
  const auto [place, fresh] = directories_.try_emplace(id);
  if (fresh && made_by_job(id)) place->second.state = Directory::State::kListed;
  if (fresh && cluster_.members_have_changed()) place->second.history = Directory::History::kMissing;
  if (fresh) place->second.next_check = Clock::now() + interval_;
  return place->second;
}

uint64_t Shard::lease_ms(const Directory& directory) const {
  return std::max(directory.next_check - Clock::now(), interval_ / 30) / 1ms;
}

Async<Page> Shard::on_read(const ReadNames& request) {
  const FileId id = directory_of(request.directory());
  if (!serves(id)) co_return fail(kWrongNode);
  Directory& directory = directory_at(id);
  if (directory.history != Directory::History::kKnown) CO_TRY(co_await inherit(id));
  if (directory.state != Directory::State::kListed) {
    CO_TRY(co_await await_names(directory, request));
  } else if (directory.next_check <= Clock::now()) {
    co_await check_if_due(request.directory());
  }
  if (!serves(id) || directory.history != Directory::History::kKnown) co_return fail(kWrongNode);

  const Rank reader{request.reader()};
  directory.readers.insert(reader);
  const bool leased = !request.without_lease() && directory.state == Directory::State::kListed &&
                      directory.changed + kCalm < Clock::now();
  Page page;
  if (leased) {
    directory.lessees.insert(reader);
    if (directory.listed_entries < kPageEntries) page = rows_.page(id, {}, kPageEntries);
    if (!page.reaches_end()) page = rows_.page(id, request.from(), kPageEntries);
    page.set_leased(true);
    page.set_lease_ms(lease_ms(directory));
  } else if (!request.exact()) {
    page = rows_.page(id, request.from(), std::clamp<size_t>(request.limit(), 1, kPageEntries));
  } else if (auto entry = rows_.at({id, request.from()}); entry && !entry->removed()) {
    *page.add_entries() = std::move(*entry);
  }
  CO_TRY(rows_.health());
  co_return page;
}

Async<> Shard::await_names(Directory& directory, const ReadNames& request) {
  using enum Directory::State;
  const bool is_lookup = request.exact() && !request.directory().links().empty();
  const bool needs_all = !is_lookup && !request.speculative();
  if (is_lookup) ++directory.lookups;
  do {
    const size_t most = std::max(kPageEntries, kEntriesPerLookup * directory.lookups);
    if (directory.state == kUnlisted && (needs_all || most >= 2 * directory.exceeds)) {
      directory.state = kListing;
      cluster_.loop().spawn(
          [this, chain = request.directory(), limit = needs_all ? std::nullopt : std::optional(most)] {
            return list_first(chain, limit);
          });
    }
    if (request.exact() && directory.state == kListing &&
        rows_.at({directory_of(request.directory()), request.from()}))
      co_return Result<>{};
    co_await progressed_.wait_until([&] { return directory.state != kListing; },
                                    is_lookup ? kListingPatience : kNoDeadline);
    if (directory.state == kListed) co_return Result<>{};
  } while (needs_all && directory.failure.code == E2BIG);
  if (!is_lookup) co_return Failure(directory.failure);
  co_return co_await look_up(request.directory(), request.from());
}

// This also serves a directory that may be searched but not read.
Async<> Shard::look_up(const Chain& chain, const std::string& name) {
  const auto row = rows_.at({directory_of(chain), name});
  if (row && !row->removed()) co_return Result<>{};
  // No listing will tell that it is back.
  if (row) co_return co_await check_name(chain, name, false);
  auto entry = co_await source_.find(chain, name);
  if (failed_with(entry, ENOENT)) co_return Result<>{};
  if (!entry) co_return Failure(entry.error());
  Findings findings;
  compare(findings, std::move(*entry), false, false);
  co_return co_await conclude(chain, std::move(findings));
}

Task<> Shard::list_first(Chain chain, std::optional<size_t> most) {
  const auto listed = co_await list(chain, false, false, most);
  Directory& directory = directory_at(directory_of(chain));
  directory.state = listed ? Directory::State::kListed : Directory::State::kUnlisted;
  if (!listed) directory.failure = listed.error();
  if (most && failed_with(listed, E2BIG)) directory.exceeds = *most;
  progressed_.notify_all();
}

Async<> Shard::on_apply(const Apply& apply) {
  Batch batch;
  for (const Effect& effect : apply.effects()) rows_.put(batch, effect);
  CO_TRY(rows_.write(batch));
  co_return co_await recall(apply);
}

Async<> Shard::recall(const Apply& apply) {
  std::map<Directory*, std::set<Rank>> lessees;
  std::set<Rank> holders;
  for (const Effect& effect : apply.effects()) {
    if (effect.everywhere()) {
      holders.insert(cluster_.self());
      continue;
    }
    Directory& directory = directory_at(parent_of(effect.entry()));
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

Async<> Shard::recall_from(std::set<Rank> holders, const Apply& apply) {
  std::erase_if(holders, [&](Rank rank) { return !cluster_.is_member(rank); });
  if (holders.empty()) co_return Result<>{};
  Recall request;
  *request.mutable_effects() = apply.effects();
  request.set_origin(apply.origin());
  const std::vector<Rank> ranks(holders.begin(), holders.end());
  bool missed = false;
  co_await cluster_.on_each(ranks, [&](Rank rank) -> Task<> {
    // One that is excluded meanwhile has lost its lease, and forgets all that it knew before it returns.
    const auto recalled = co_await cluster_.insist(rank, request);
    missed = missed || (!recalled && !cluster_.has_lease());
  });
  co_return missed ? fail(kWrongNode) : Result<>{};
}

}  // namespace cistern
