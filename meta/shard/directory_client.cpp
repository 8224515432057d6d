#include "meta/shard/directory_client.hpp"

namespace cistern::meta {
namespace {

void bring_up_to_date(Page& page, const std::vector<Entry>& newer) {
  for (const Entry& change : newer) {
    for (Entry& entry : *page.mutable_entries()) {
      if (entry.name() == change.name() && is_newer(change, entry)) entry = change;
    }
  }
}

}  // namespace

DirectoryClient::DirectoryClient(Cluster& cluster, const ShardTable& rows) : cluster_(cluster), rows_(rows) {
  cluster.rpc().serve(this, &DirectoryClient::on_recall);
  cluster.on_epoch([this](const Epoch&) { drop_leases(); });
}

Async<Entry> DirectoryClient::find(const AncestorChain& directory, const std::string& name) {
  CO_LET(Page page, co_await read(directory, name, 1, true));
  for (Entry& entry : *page.mutable_entries()) {
    if (entry.name() != name || entry.removed()) continue;
    rows_.bring_up_to_date(entry);
    co_return std::move(entry);
  }
  co_return fail(ENOENT);
}

bool DirectoryClient::try_find(FileId directory, const std::string& name, const TakeEntry& take) const {
  const auto leases = leases_.lock();
  const auto lease = leases->find(directory);
  if (lease == leases->end() || lease->second.expiry <= Clock::now() || !cluster_.has_lease() ||
      !lease->second.covers(name))
    return false;
  const std::optional<Entry> entry = lease->second.find(name);
  // Only the shard knows the state of a linked file.
  if (entry && entry->linked()) return false;
  take(entry && !entry->removed() ? &*entry : nullptr);
  return true;
}

template <class Work>
void DirectoryClient::with_lease(FileId directory, const Work& work) {
  const auto leases = leases_.lock();
  if (const auto lease = leases->find(directory); lease != leases->end()) work(lease->second);
}

Async<std::vector<Entry>> DirectoryClient::list_after(const AncestorChain& directory, const std::string& name,
                                                      size_t limit, bool speculative) {
  std::vector<Entry> entries;
  std::string last = name;
  for (bool more = true; more && entries.empty();) {
    const std::string from = last + '\0';
    CO_LET(const Page page, co_await read(directory, from, limit, false, speculative));
    for (const Entry& entry : page.entries()) {
      if (entry.name() >= from && !entry.removed() && entries.size() < limit) entries.push_back(entry);
      last = std::max(last, entry.name());
    }
    more = !page.reaches_end();
  }
  for (Entry& entry : entries) rows_.bring_up_to_date(entry);
  co_return entries;
}

Async<Rechecked> DirectoryClient::ask_to_recheck(const AncestorChain& directory, Recheck request) {
  *request.mutable_directory() = directory;
  request.set_reader(raw(cluster_.self()));
  co_return co_await cluster_.call_home<Rechecked>(raw(directory_of(directory)), request);
}

Async<Entry> DirectoryClient::recheck(const AncestorChain& directory, const std::string& name, bool forced) {
  Recheck request;
  request.set_name(name);
  request.set_forced(forced);
  const auto flight = flights_.emplace(flights_.end(), directory_of(directory));
  const auto reply = co_await ask_to_recheck(directory, request);
  const bool overtaken = !flight->newer.empty();
  flights_.erase(flight);
  if (!reply) co_return Failure(reply.error());
  if (overtaken) co_return co_await find(directory, name);
  if (!reply->has_entry()) co_return fail(ENOENT);
  Entry entry = reply->entry();
  with_lease(directory_of(directory), [&](DirectoryLease& lease) { lease.update(entry); });
  rows_.bring_up_to_date(entry);
  co_return entry;
}

Async<Duration> DirectoryClient::recheck_if_due(const AncestorChain& directory) {
  const Recheck if_due;
  CO_LET(const Rechecked reply, co_await ask_to_recheck(directory, if_due));
  with_lease(directory_of(directory),
             [&](DirectoryLease& lease) { lease.expiry = Clock::now() + reply.lease_ms() * 1ms; });
  co_return reply.lease_ms() * 1ms;
}

Async<bool> DirectoryClient::recheck_all(const AncestorChain& directory) {
  Recheck request;
  request.set_forced(true);
  CO_LET(const Rechecked reply, co_await ask_to_recheck(directory, request));
  co_return !reply.unseen();
}

Async<Page> DirectoryClient::read(const AncestorChain& directory, const std::string& from, size_t limit,
                                  bool exact, bool speculative) {
  const FileId id = directory_of(directory);
  bool has_expired = false;
  with_lease(id, [&](const DirectoryLease& lease) { has_expired = lease.expiry <= Clock::now(); });
  if (has_expired) CO_TRY(co_await recheck_if_due(directory));
  if (!cluster_.has_lease()) CO_TRY(co_await cluster_.await_lease());
  const uint64_t epoch = cluster_.epoch().number();

  std::optional<Page> leased;
  with_lease(id, [&](const DirectoryLease& lease) { leased = lease.read(from, limit); });
  if (leased) co_return std::move(*leased);

  ReadNames request;
  *request.mutable_directory() = directory;
  request.set_from(from);
  request.set_exact(exact);
  request.set_speculative(speculative);
  request.set_limit(limit);
  const auto room = room_.judge(leased_entries_, exact, Clock::now());
  if (room == LeaseBudget::Verdict::kDropAllFirst) drop_leases();
  request.set_without_lease(room == LeaseBudget::Verdict::kGoWithout);
  request.set_reader(raw(cluster_.self()));
  const auto flight = flights_.emplace(flights_.end(), id);
  auto page = co_await cluster_.call_home<Page>(raw(id), request);
  if (page) {
    bring_up_to_date(*page, flight->newer);
    if (page->leased() && flight->newer.empty() && cluster_.epoch().number() == epoch) keep(id, *page);
  }
  flights_.erase(flight);
  co_return page;
}

void DirectoryClient::drop_leases() {
  leases_.lock()->clear();
  leased_entries_ = 0;
  room_.note_dropped(Clock::now());
}

std::pair<std::shared_ptr<const Listing>, Instant> DirectoryClient::leased_listing(FileId directory) {
  std::pair<std::shared_ptr<const Listing>, Instant> found;
  with_lease(directory, [&](DirectoryLease& lease) { found = {lease.listing(), lease.expiry}; });
  return found;
}

void DirectoryClient::keep(FileId directory, const Page& page) {
  const auto leases = leases_.lock();
  DirectoryLease& lease = (*leases)[directory];
  leased_entries_ -= lease.size();
  lease.add(page);
  lease.expiry = Clock::now() + page.lease_ms() * 1ms;
  leased_entries_ += lease.size();
}

Async<> DirectoryClient::on_recall(const Recall& recall) {
  for (const Effect& effect : recall.effects()) {
    if (effect.everywhere()) continue;
    const FileId directory = parent_of(effect.entry());
    if (const auto lease = leases_.lock()->extract(directory)) leased_entries_ -= lease.mapped().size();
    for (Flight& flight : flights_) {
      if (flight.directory == directory) flight.newer.push_back(effect.entry());
    }
  }
  for (const Effect& effect : recall.effects()) {
    if (effect.in_kernels() && sink_ != nullptr) {
      co_await sink_->recalled(effect, !effect.outside() && recall.origin() == raw(cluster_.self()));
    }
  }
  co_return Result<>{};
}

}  // namespace cistern::meta
