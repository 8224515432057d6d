#include "meta/shard/shard.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr size_t kPageEntries = 1024;
// A directory that is being changed grants no leases: each would be recalled at once.
constexpr Duration kCalm = 1s;
// After this, a lookup stops waiting for the listing and asks the backing store for its one name.
constexpr Duration kListingPatience = 100ms;

std::string key_of(FileId directory, std::string_view name) { return row_key('E', raw(directory), name); }

}  // namespace

Shard::Shard(Cluster& cluster, Database database, ListingSource& source)
    : cluster_(cluster), database_(std::move(database)), source_(source), listing_ended_(cluster.loop()) {
  cluster.rpc().serve(this, &Shard::on_read);
  cluster.rpc().serve(this, &Shard::on_apply);
}

Async<Page> Shard::on_read(const ReadNames& request) {
  const FileId id = directory_of(request.directory());
  if (!cluster_.is_home(raw(id))) co_return fail(kWrongNode);
  Directory& directory = directories_[id];
  if (made_by_job(id)) directory.state = Directory::State::kListed;
  if (directory.state != Directory::State::kListed) {
    CO_TRY(co_await await_names(directory, request));
    if (!cluster_.is_home(raw(id))) co_return fail(kWrongNode);
  }

  const Rank reader{request.reader()};
  directory.readers.insert(reader);
  const bool leased =
      directory.state == Directory::State::kListed && directory.changed + kCalm < Clock::now();
  Page page;
  if (leased) {
    directory.lessees.insert(reader);
    if (directory.listed_entries < kPageEntries) page = read_page(id, {}, kPageEntries);
    if (!page.reaches_end()) page = read_page(id, request.from(), kPageEntries);
    page.set_leased(true);
  } else if (!request.exact()) {
    page = read_page(id, request.from(), std::clamp<size_t>(request.limit(), 1, kPageEntries));
  } else if (const auto row = database_.get(key_of(id, request.from()))) {
    if (auto entry = parse_row<Entry>(*row); !entry.removed()) *page.add_entries() = std::move(entry);
  }
  CO_TRY(database_.health());
  co_return page;
}

Async<> Shard::await_names(Directory& directory, const ReadNames& request) {
  if (directory.state == Directory::State::kUnlisted) {
    directory.state = Directory::State::kListing;
    cluster_.loop().spawn([this, chain = request.directory()] { return list(chain); });
  }
  const std::string key = key_of(directory_of(request.directory()), request.from());
  if (request.exact() && database_.get(key)) co_return Result<>{};
  const bool patient = !request.exact() || request.directory().links().empty();
  co_await listing_ended_.wait_until([&] { return directory.state != Directory::State::kListing; },
                                     patient ? kNoDeadline : kListingPatience);
  if (directory.state == Directory::State::kListed) co_return Result<>{};
  if (patient) co_return Failure(directory.failure);
  if (database_.get(key)) co_return Result<>{};

  // This also serves a directory that may be searched but not read.
  const auto entry = co_await source_.find(request.directory(), request.from());
  if (!entry && entry.error().code != ENOENT) co_return Failure(entry.error());
  if (entry) add_listed({&*entry, 1});
  co_return Result<>{};
}

Task<> Shard::list(Chain chain) {
  Directory& directory = directories_[directory_of(chain)];
  const auto listed = co_await source_.list(chain, [&](std::span<const Entry> entries) {
    directory.listed_entries += entries.size();
    add_listed(entries);
  });
  directory.state = listed ? Directory::State::kListed : Directory::State::kUnlisted;
  if (!listed) directory.failure = listed.error();
  listing_ended_.notify_all();
}

void Shard::add_listed(std::span<const Entry> entries) {
  Batch batch;
  for (const Entry& entry : entries) {
    std::string key = key_of(parent_of(entry), entry.name());
    if (!database_.get(key)) put_row(batch, std::move(key), entry);
  }
  std::ignore = database_.write(batch);  // Its error is sticky, and the next read reports it.
}

Page Shard::read_page(FileId id, const std::string& from, size_t limit) const {
  Page page;
  page.set_first(from);
  page.set_reaches_end(true);
  size_t bytes = 0;
  database_.scan(key_of(id, {}), from, [&](std::string_view, std::string_view value) {
    auto entry = parse_row<Entry>(value);
    if (entry.removed()) return true;
    if (std::cmp_equal(page.entries_size(), limit) || bytes > kBulkSize) {
      page.set_reaches_end(false);
      return false;
    }
    bytes += value.size();
    *page.add_entries() = std::move(entry);
    return true;
  });
  return page;
}

Async<> Shard::on_apply(const Apply& apply) {
  Batch batch;
  std::set<Rank> holders;
  for (const Effect& effect : apply.effects()) {
    const Entry& entry = effect.entry();
    std::string key = key_of(parent_of(entry), entry.name());
    // Changes may overtake each other on their way here.
    if (parse_row<Entry>(database_.get(key).value_or("")).seq() < entry.seq())
      put_row(batch, std::move(key), entry);

    Directory& directory = directories_[parent_of(entry)];
    directory.changed = Clock::now();
    holders.insert(directory.lessees.begin(), directory.lessees.end());
    if (!effect.in_kernels()) continue;
    holders.insert(directory.readers.begin(), directory.readers.end());
    // An earlier home's readers are unknown.
    if (cluster_.epoch().number() > 1) {
      for (const Member& member : cluster_.epoch().members()) holders.insert(Rank{member.rank()});
    }
  }
  CO_TRY(database_.write(batch));
  if (!holders.empty()) co_await recall(holders, apply);
  co_return Result<>{};
}

Task<> Shard::recall(std::set<Rank> ranks, const Apply& apply) {
  const Instant began = Clock::now();
  Recall request;
  *request.mutable_effects() = apply.effects();
  request.set_origin(apply.origin());
  std::erase_if(ranks, [&](Rank rank) { return !cluster_.is_member(rank); });
  const std::vector<Rank> list(ranks.begin(), ranks.end());
  std::ignore =
      co_await for_each_concurrently(cluster_.loop(), list.size(), 64, [&](size_t index) -> Async<> {
        const auto recalled = co_await cluster_.call(list[index], request, cluster_.peer_timeout());
        if (!recalled)
          spdlog::warn("can't recall names from rank {}: {}", raw(list[index]), recalled.error().text());
        co_return Result<>{};
      });
  // Only now: a change that came meanwhile had to wait for these nodes too. After a calm they may hold new
  // leases.
  if (Clock::now() - began >= kCalm / 2) co_return;
  for (const Effect& effect : apply.effects()) directories_[parent_of(effect.entry())].lessees.clear();
}

}  // namespace cistern
