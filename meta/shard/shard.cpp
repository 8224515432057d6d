#include "meta/shard/shard.hpp"

#include <algorithm>

namespace cistern::meta {
namespace {

constexpr size_t kPageEntries = 1024;
// A directory whose leases are recalled twice within this grants none.
constexpr Duration kCalm = 1s;
// After this, a lookup stops waiting for the listing and asks the backing store for its one name.
constexpr Duration kListingTimeout = 100ms;
// A relay's waits longer, since all nodes below it would else ask for theirs.
constexpr Duration kRelayedListingTimeout = 1s;
// Through so many pages, to find where the one with a name begins.
constexpr int kLongestWalk = 4;
// A directory of more than a page is listed unasked only once one of so many of its names has been looked up.
constexpr size_t kEntriesPerLookup = 32;

void leave_out_touched(Page& page) {
  auto& entries = *page.mutable_entries();
  const auto is_touched = [](const Entry& entry) { return entry.seq() != 0; };
  // The last one says how far the page reaches.
  Entry last;
  if (!page.reaches_end() && is_touched(*entries.rbegin())) last.set_name(entries.rbegin()->name());
  last.set_removed(true);
  entries.erase(std::remove_if(entries.begin(), entries.end(), is_touched), entries.end());
  if (!last.name().empty()) *entries.Add() = std::move(last);
}

}  // namespace

Shard::Shard(Cluster& cluster, ShardTable& rows, ListingSource& source, Duration recheck_interval)
    : cluster_(cluster),
      rows_(rows),
      source_(source),
      directories_(cluster, rows, recheck_interval),
      checker_(cluster, rows, directories_, source) {
  cluster.rpc().serve(this, &Shard::on_read);
  cluster.rpc().serve(this, &Shard::on_apply);
  cluster.rpc().serve(this, &Shard::on_busy);
  cluster.rpc().serve(this, &Shard::on_forget);
}

Async<Page> Shard::on_read(const ReadNames& request) {
  const FileId id = directory_of(request.directory());
  if (!directories_.serves(id)) co_return fail(ErrorKind::kWrongNode);
  HomeDirectory& directory = directories_.at(id);
  if (directory.history != HomeDirectory::History::kKnown) CO_TRY(co_await directories_.inherit(id));
  if (directory.state != HomeDirectory::State::kListed) {
    CO_TRY(co_await await_names(directory, request));
  } else if (directory.next_check <= Clock::now()) {
    co_await checker_.check_if_due(request.directory());
  }
  if (!request.exact()) CO_TRY(co_await directories_.catch_up(id));
  if (!directories_.serves(id) || directory.history != HomeDirectory::History::kKnown)
    co_return fail(ErrorKind::kWrongNode);

  const Rank reader{request.reader()};
  directories_.holders().add_reader(id, reader);
  const bool leased = !request.without_lease() && directory.state == HomeDirectory::State::kListed &&
                      directory.changed_before + kCalm < Clock::now() &&
                      (request.exact() || !directory.is_busy());
  Page page;
  if (leased) {
    directories_.holders().add_lessee(id, reader);
    page = page_to_lease(directory, {id, request.from()});
    if (directory.is_busy()) leave_out_touched(page);
    page.set_leased(true);
    page.set_lease_ms(directories_.lease_ms(directory));
  } else if (!request.exact()) {
    page = rows_.page(id, request.from(), std::clamp<size_t>(request.limit(), 1, kPageEntries));
  } else if (auto entry = rows_.at({id, request.from()}); entry && !entry->removed()) {
    *page.add_entries() = std::move(*entry);
  }
  page.set_busy(request.exact() && directory.is_busy());
  CO_TRY(rows_.health());
  co_return page;
}

Page Shard::page_to_lease(HomeDirectory& directory, const DentryKey& place) const {
  const auto later = directory.page_starts.upper_bound(place.second);
  std::string start = later == directory.page_starts.begin() ? "" : *std::prev(later);
  for (int pages = 1;; ++pages) {
    Page page = rows_.page(place.first, start, kPageEntries);
    if (page.reaches_end() || place.second <= page.entries().rbegin()->name()) return page;
    start = pages < kLongestWalk ? page.entries().rbegin()->name() + '\0' : place.second;
    directory.page_starts.insert(start);
  }
}

Async<> Shard::await_names(HomeDirectory& directory, const ReadNames& request) {
  using enum HomeDirectory::State;
  const bool is_lookup = request.exact() && !request.directory().links().empty();
  const bool needs_all = !is_lookup && !request.speculative();
  if (is_lookup) directory.lookups += 1 + request.dependants();
  const auto most = [&] { return std::max(kPageEntries, kEntriesPerLookup * directory.lookups); };
  const auto is_worth_listing = [&] { return needs_all || most() >= 2 * directory.exceeds; };
  const Duration patience = !is_lookup                 ? kNoDeadline
                            : request.dependants() > 0 ? kRelayedListingTimeout
                                                       : kListingTimeout;
  const Instant deadline = Clock::now() + patience;
  do {
    if (directory.state == kUnlisted && is_worth_listing()) {
      directory.state = kListing;
      cluster_.loop().spawn(
          [this, chain = request.directory(), limit = needs_all ? std::nullopt : std::optional(most())] {
            return list_first(chain, limit);
          });
    }
    if (request.exact() && request.dependants() == 0 && directory.state == kListing &&
        rows_.at({directory_of(request.directory()), request.from()}))
      co_return Result<>{};
    co_await directories_.progressed().wait_until([&] { return directory.state != kListing; },
                                                  deadline - Clock::now());
    if (directory.state == kListed) co_return Result<>{};
  } while (directory.failure.code == E2BIG && is_worth_listing() && Clock::now() < deadline);
  if (!is_lookup) co_return Failure(directory.failure);
  co_return co_await checker_.look_up(request.directory(), request.from());
}

Task<> Shard::list_first(AncestorChain chain, std::optional<size_t> most) {
  const auto listed = co_await checker_.list(chain, false, false, most);
  HomeDirectory& directory = directories_.at(directory_of(chain));
  directory.state = listed ? HomeDirectory::State::kListed : HomeDirectory::State::kUnlisted;
  if (!listed) directory.failure = listed.error();
  if (most && failed_with(listed, E2BIG)) directory.exceeds = *most;
  directories_.progressed().notify_all();
}

Async<> Shard::on_apply(const Apply& apply) {
  Batch batch;
  for (const Effect& effect : apply.effects()) {
    rows_.put(batch, effect);
    if (effect.everywhere() || id_of(effect.entry()) != kRoot)
      source_.note_change(effect.everywhere() ? kAboveRoot : parent_of(effect.entry()));
    if (!effect.everywhere()) directories_.at(parent_of(effect.entry())).is_touched = true;
  }
  CO_TRY(rows_.write(std::move(batch)));
  co_return co_await directories_.recall(apply);
}

Async<> Shard::on_busy(const BusyUpdate& update) {
  if (update.epoch() != cluster_.epoch().number()) co_return fail(ErrorKind::kWrongNode);
  Batch batch;
  for (const Entry& entry : update.entries()) {
    if (!rows_.is_before_horizon(entry)) rows_.put_if_newer(batch, entry);
  }
  CO_TRY(update.entries().empty() ? rows_.health() : rows_.write(std::move(batch)));
  HomeDirectory& directory = directories_.at(FileId{update.directory()});
  directory.is_touched = true;
  source_.note_change(FileId{update.directory()});
  directory.spell_begun = std::max(directory.spell_begun, update.spell());
  if (update.is_last()) directory.spell_ended = std::max(directory.spell_ended, update.spell());
  // A relay would else go on telling the nodes below it that the directory is busy.
  if (!update.is_first() && !update.is_last()) co_return Result<>{};
  Recall recall;
  recall.set_directory(update.directory());
  co_return co_await directories_.holders().recall(recall);
}

Async<> Shard::on_forget(const ForgetNames& request) { co_return rows_.forget(request); }

}  // namespace cistern::meta
