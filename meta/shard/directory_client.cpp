#include "meta/shard/directory_client.hpp"

namespace cistern::meta {
namespace {

void bring_up_to_date(Entry& entry, const std::vector<Entry>& newer) {
  for (const Entry& change : newer) {
    if (entry.name() == change.name() && is_newer(change, entry)) entry = change;
  }
}

ReadNames read_from(const AncestorChain& directory, const std::string& from, size_t limit) {
  ReadNames request;
  *request.mutable_directory() = directory;
  request.set_from(from);
  request.set_limit(limit);
  return request;
}

Recheck recheck_of(const AncestorChain& directory, bool forced) {
  Recheck request;
  *request.mutable_directory() = directory;
  request.set_forced(forced);
  return request;
}

}  // namespace

DirectoryClient::DirectoryClient(Cluster& cluster, const ShardTable& rows, size_t fan_out,
                                 IsUntouched is_untouched)
    : cluster_(cluster),
      rows_(rows),
      fan_out_(fan_out),
      is_untouched_(std::move(is_untouched)),
      dependants_(cluster) {
  cluster.rpc().serve(this, &DirectoryClient::on_recall);
  cluster.on_epoch([this](const Epoch&) {
    drop_leases();
    dependants_.clear();
  });
}

Async<Entry> DirectoryClient::find(const AncestorChain& directory, const std::string& name) {
  const auto flight = flights_.emplace(flights_.end(), directory_of(directory));
  auto entry = co_await look_up(directory, name);
  if (entry) bring_up_to_date(*entry, flight->newer);
  flights_.erase(flight);
  if (entry && entry->removed()) co_return fail(ENOENT);
  if (entry) rows_.bring_up_to_date(*entry);
  co_return entry;
}

// The journal is asked last: a name that is untouched then was so when the page was read.
Async<Entry> DirectoryClient::look_up(const AncestorChain& directory, const std::string& name) {
  const DentryKey place{directory_of(directory), name};
  ReadNames request = read_from(directory, name, 1);
  request.set_exact(true);
  CO_LET(Page page, co_await read(std::move(request)));
  if (page.busy() && !is_untouched_(place)) {
    FindName question;
    question.set_directory(raw(place.first));
    question.set_name(name);
    uint64_t held_before = 0;
    with_lease(place.first, [&](const DirectoryLease& lease) { held_before = lease.serial; });
    CO_LET(FoundName found, co_await cluster_.call_sequencer<FoundName>(question));
    if (found.is_calm()) drop_lease(place.first);
    with_lease(place.first, [&](DirectoryLease& lease) {
      // A later lease may have missed the recall.
      if (!found.is_pinned() || lease.serial != held_before || !lease.is_busy) return;
      leased_entries_ -= lease.size();
      lease.pin(found.entry());
      leased_entries_ += lease.size();
    });
    if (found.has_entry()) co_return std::move(*found.mutable_entry());
  }
  for (Entry& entry : *page.mutable_entries()) {
    if (entry.name() == name) co_return std::move(entry);
  }
  co_return fail(ENOENT);
}

const DirectoryLease* DirectoryClient::lease_for(const Leases& leases, FileId directory,
                                                 const std::string& name, bool exact) const {
  const auto found = leases.find(directory);
  if (found == leases.end() || !cluster_.has_lease()) return nullptr;
  const DirectoryLease& lease = found->second;
  return Clock::now() < lease.expiry && (exact || !lease.is_busy) && lease.covers(name) ? &lease : nullptr;
}

bool DirectoryClient::try_find(FileId directory, const std::string& name, const TakeEntry& take) const {
  auto leases = leases_.lock();
  const DirectoryLease* lease = lease_for(*leases, directory, name, true);
  if (lease == nullptr) return false;
  if (const std::optional<Entry> pinned = lease->find_pinned(name)) {
    take(&*pinned);
    return true;
  }
  const std::optional<Entry> entry = lease->find(name);
  // Only the shard knows the state of a linked file.
  if (entry && entry->linked()) return false;
  if (lease->is_busy) {
    const uint64_t serial = lease->serial;
    leases.unlock();
    if (!is_untouched_({directory, name})) return false;
    leases.relock();
    lease = lease_for(*leases, directory, name, true);
    if (lease == nullptr || lease->serial != serial) return false;
  }
  take(entry && !entry->removed() ? &*entry : nullptr);
  return true;
}

bool DirectoryClient::can_pass_on(const ReadNames& request) const {
  return lease_for(*leases_.lock(), directory_of(request.directory()), request.from(), request.exact()) !=
         nullptr;
}

std::optional<Page> DirectoryClient::page_to_pass_on(const ReadNames& request) const {
  const auto leases = leases_.lock();
  const DirectoryLease* const lease =
      lease_for(*leases, directory_of(request.directory()), request.from(), request.exact());
  if (lease == nullptr) return std::nullopt;
  Page page = lease->page_around(request.from());
  page.set_lease_ms(std::max<Duration>(lease->expiry - Clock::now(), 0s) / 1ms + 1);
  return page;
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
    ReadNames request = read_from(directory, from, limit);
    request.set_speculative(speculative);
    CO_LET(const Page page, co_await read(std::move(request)));
    for (const Entry& entry : page.entries()) {
      if (entry.name() >= from && !entry.removed() && entries.size() < limit) entries.push_back(entry);
      last = std::max(last, entry.name());
    }
    more = !page.reaches_end();
  }
  for (Entry& entry : entries) rows_.bring_up_to_date(entry);
  co_return entries;
}

LeaseTree DirectoryClient::tree_of(FileId directory) const {
  const Epoch& epoch = cluster_.epoch();
  return {static_cast<size_t>(epoch.members_size()), fan_out_,
          cluster_.place_of(home_of(epoch, raw(directory)))};
}

std::optional<Rank> DirectoryClient::relay_for(FileId directory) const {
  if (!cluster_.is_member(cluster_.self())) return std::nullopt;
  return tree_of(directory).relay_of(cluster_.place_of(cluster_.self())).transform([&](size_t place) {
    return Rank{cluster_.epoch().members(static_cast<int>(place)).rank()};
  });
}

template <class Reply, class Relayed, class Request>
Async<Reply> DirectoryClient::ask(FileId directory, const Request& request, std::optional<Rank> relay) {
  if (relay) {
    Relayed relayed;
    *relayed.mutable_request() = request;
    relayed.set_epoch(cluster_.epoch().number());
    auto reply = co_await cluster_.call<Reply>(*relay, relayed, cluster_.peer_timeout() / 4);
    if (reply || reply.error().code == E2BIG) co_return reply;
  }
  co_return co_await cluster_.call_home<Reply>(raw(directory), request);
}

Async<Rechecked> DirectoryClient::ask_to_recheck(Recheck request) {
  const FileId id = directory_of(request.directory());
  request.set_reader(raw(cluster_.self()));
  auto asking = ask<Rechecked, RelayRecheck>(id, request, request.forced() ? std::nullopt : relay_for(id));
  co_return co_await std::move(asking);
}

Async<Entry> DirectoryClient::recheck(const AncestorChain& directory, const std::string& name, bool forced) {
  const FileId id = directory_of(directory);
  Recheck request = recheck_of(directory, forced);
  request.set_name(name);
  // A relay may answer with what it heard a moment ago.
  const auto flight = flights_.emplace(flights_.end(), id);
  flight->is_overtaken = !forced && relay_for(id);
  const uint64_t epoch = cluster_.epoch().number();
  const auto reply = co_await ask_to_recheck(std::move(request));
  const bool is_outdated = flight->is_overtaken || epoch != cluster_.epoch().number();
  flights_.erase(flight);
  if (!reply) co_return Failure(reply.error());
  if (!is_outdated && !reply->has_entry()) co_return fail(ENOENT);
  Entry entry = reply->entry();
  if (is_outdated) {
    CO_LET(Entry present, co_await find(directory, name));
    const bool is_same = present.id() == entry.id() && present.seq() == entry.seq();
    if (!is_same || !is_newer(entry, present)) co_return present;
  }
  with_lease(id, [&](DirectoryLease& lease) { lease.update(entry); });
  rows_.bring_up_to_date(entry);
  co_return entry;
}

Async<Duration> DirectoryClient::recheck_if_due(const AncestorChain& directory) {
  CO_LET(const Rechecked reply, co_await ask_to_recheck(recheck_of(directory, false)));
  with_lease(directory_of(directory),
             [&](DirectoryLease& lease) { lease.expiry = Clock::now() + reply.lease_ms() * 1ms; });
  co_return reply.lease_ms() * 1ms;
}

Async<bool> DirectoryClient::recheck_all(const AncestorChain& directory) {
  CO_LET(const Rechecked reply, co_await ask_to_recheck(recheck_of(directory, true)));
  co_return !reply.unseen();
}

Async<Page> DirectoryClient::read(ReadNames request) {
  const FileId id = directory_of(request.directory());
  bool has_expired = false;
  with_lease(id, [&](const DirectoryLease& lease) { has_expired = lease.expiry <= Clock::now(); });
  if (has_expired) CO_TRY(co_await recheck_if_due(request.directory()));
  if (!cluster_.has_lease()) CO_TRY(co_await cluster_.await_lease());
  const uint64_t epoch = cluster_.epoch().number();
  std::optional<Page> leased;
  with_lease(id, [&](const DirectoryLease& lease) {
    if (request.exact() || !lease.is_busy) leased = lease.read(request.from(), request.limit());
  });
  if (leased) co_return std::move(*leased);

  const auto room = room_.judge(leased_entries_, request.exact(), Clock::now());
  if (room == LeaseBudget::Verdict::kDropAllFirst) drop_leases();
  request.set_without_lease(room == LeaseBudget::Verdict::kGoWithout);
  request.set_reader(raw(cluster_.self()));
  const auto flight = flights_.emplace(flights_.end(), id);
  auto asking = ask<Page, RelayRead>(id, request, request.without_lease() ? std::nullopt : relay_for(id));
  auto page = co_await std::move(asking);
  if (page) {
    for (Entry& entry : *page->mutable_entries()) bring_up_to_date(entry, flight->newer);
    if (page->leased() && !flight->is_overtaken && cluster_.epoch().number() == epoch) keep(id, *page);
  }
  flights_.erase(flight);
  co_return page;
}

void DirectoryClient::drop_lease(FileId directory) {
  if (const auto lease = leases_.lock()->extract(directory)) leased_entries_ -= lease.mapped().size();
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
  bool is_of_other_kind = false;
  with_lease(directory,
             [&](const DirectoryLease& lease) { is_of_other_kind = lease.is_busy != page.busy(); });
  if (is_of_other_kind) drop_lease(directory);
  const auto leases = leases_.lock();
  DirectoryLease& lease = (*leases)[directory];
  if (lease.serial == 0) lease.serial = ++last_lease_;
  lease.is_busy = page.busy();
  leased_entries_ -= lease.size();
  lease.add(page);
  lease.expiry = Clock::now() + page.lease_ms() * 1ms;
  leased_entries_ += lease.size();
}

Async<> DirectoryClient::on_recall(const Recall& recall) {
  if (recall.has_directory()) {
    drop_lease(FileId{recall.directory()});
    for (Flight& flight : flights_) {
      if (raw(flight.directory) != recall.directory()) continue;
      flight.is_overtaken = true;
      for (const Effect& effect : recall.effects()) flight.newer.push_back(effect.entry());
    }
  }
  for (const Effect& effect : recall.effects()) {
    if (effect.in_kernels() && sink_ != nullptr) {
      co_await sink_->recalled(effect, !effect.outside() && recall.origin() == raw(cluster_.self()));
    }
  }
  co_return co_await dependants_.recall(recall);
}

}  // namespace cistern::meta
