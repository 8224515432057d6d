#include "meta/shard/shard.hpp"

#include <algorithm>

namespace cistern::meta {
namespace {

constexpr size_t kPageEntries = 1024;
// A directory that is being changed grants no leases: each would be recalled at once.
constexpr Duration kCalm = 1s;
// After this, a lookup stops waiting for the listing and asks the backing store for its one name.
constexpr Duration kListingTimeout = 100ms;
// A directory of more than a page is listed unasked only once one of so many of its names has been looked up.
constexpr size_t kEntriesPerLookup = 32;

}  // namespace

Shard::Shard(Cluster& cluster, ShardTable& rows, ListingSource& source, Duration recheck_interval)
    : cluster_(cluster),
      rows_(rows),
      directories_(cluster, rows, recheck_interval),
      checker_(cluster, rows, directories_, source) {
  cluster.rpc().serve(this, &Shard::on_read);
  cluster.rpc().serve(this, &Shard::on_apply);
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
  if (!directories_.serves(id) || directory.history != HomeDirectory::History::kKnown)
    co_return fail(ErrorKind::kWrongNode);

  const Rank reader{request.reader()};
  directory.readers.insert(reader);
  const bool leased = !request.without_lease() && directory.state == HomeDirectory::State::kListed &&
                      directory.changed + kCalm < Clock::now();
  Page page;
  if (leased) {
    directory.lessees.insert(reader);
    if (directory.listed_entries < kPageEntries) page = rows_.page(id, {}, kPageEntries);
    if (!page.reaches_end()) page = rows_.page(id, request.from(), kPageEntries);
    page.set_leased(true);
    page.set_lease_ms(directories_.lease_ms(directory));
  } else if (!request.exact()) {
    page = rows_.page(id, request.from(), std::clamp<size_t>(request.limit(), 1, kPageEntries));
  } else if (auto entry = rows_.at({id, request.from()}); entry && !entry->removed()) {
    *page.add_entries() = std::move(*entry);
  }
  CO_TRY(rows_.health());
  co_return page;
}

Async<> Shard::await_names(HomeDirectory& directory, const ReadNames& request) {
  using enum HomeDirectory::State;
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
    co_await directories_.progressed().wait_until([&] { return directory.state != kListing; },
                                                  is_lookup ? kListingTimeout : kNoDeadline);
    if (directory.state == kListed) co_return Result<>{};
  } while (needs_all && directory.failure.code == E2BIG);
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
  for (const Effect& effect : apply.effects()) rows_.put(batch, effect);
  CO_TRY(rows_.write(batch));
  co_return co_await directories_.recall(apply);
}

}  // namespace cistern::meta
