#include "meta/shard/directory_relay.hpp"

namespace cistern::meta {
namespace {

// All nodes that use a name find it due at the same time.
constexpr Duration kNameCheckLasts = 1s;

}  // namespace

DirectoryRelay::DirectoryRelay(Cluster& cluster, DirectoryClient& client)
    : cluster_(cluster), client_(client), reads_(cluster.loop()), checks_(cluster.loop()) {
  cluster.rpc().serve(this, &DirectoryRelay::on_read);
  cluster.rpc().serve(this, &DirectoryRelay::on_recheck);
}

Async<Page> DirectoryRelay::on_read(const RelayRead& relayed) {
  const auto is_current = [&] {
    return relayed.epoch() == cluster_.epoch().number() && cluster_.is_member(cluster_.self());
  };
  if (!is_current()) co_return fail(ErrorKind::kWrongNode);
  ReadNames request = relayed.request();
  const FileId id = directory_of(request.directory());
  const Rank reader{request.reader()};
  client_.dependants().add_reader(id, reader);

  const std::pair key{id, request.exact()};
  for (bool is_leased = true; is_leased && reads_.contains(key) && !client_.can_pass_on(request);)
    is_leased = co_await reads_.join(key);
  Result<Page> page = fail(ErrorKind::kWrongNode);
  if (is_current() && !client_.can_pass_on(request)) {
    request.set_dependants(client_.tree_of(id).dependants_of(cluster_.place_of(cluster_.self())));
    const std::function<Task<bool>()> read = [&]() -> Task<bool> {
      page = co_await client_.read(request);
      co_return page && page->leased();
    };
    auto reading = reads_.contains(key) ? read() : reads_.run(key, read);
    co_await std::move(reading);
  }

  if (!is_current()) co_return fail(ErrorKind::kWrongNode);
  if (auto leased = client_.page_to_pass_on(request)) {
    client_.dependants().add_lessee(id, reader);
    co_return std::move(*leased);
  }
  if (page) page->clear_leased();
  co_return page;
}

Async<DirectoryRelay::RecentCheck> DirectoryRelay::check(const Recheck& request) {
  CO_LET(Rechecked reply, co_await client_.ask_to_recheck(request));
  const Instant now = Clock::now();
  if (recent_checks_.size() >= next_sweep_) {
    std::erase_if(recent_checks_, [&](const auto& item) { return item.second.due <= now; });
    next_sweep_ = 2 * recent_checks_.size();
  }
  const Duration lasts =
      std::min<Duration>(reply.lease_ms() * 1ms, request.has_name() ? kNameCheckLasts : kNoDeadline);
  co_return recent_checks_[{directory_of(request.directory()), request.name()}] = {std::move(reply),
                                                                                   now + lasts};
}

Async<Rechecked> DirectoryRelay::on_recheck(const RelayRecheck& relayed) {
  const Recheck& request = relayed.request();
  if (relayed.epoch() != cluster_.epoch().number()) co_return fail(ErrorKind::kWrongNode);
  const DentryKey place{directory_of(request.directory()), request.name()};
  RecentCheck recent;
  if (const auto known = recent_checks_.find(place); known != recent_checks_.end()) recent = known->second;
  if (recent.due <= Clock::now()) {
    const std::function<Async<RecentCheck>()> ask = [&] { return check(request); };
    CO_LET(recent, co_await checks_.run(place, ask));
  }
  recent.reply.set_lease_ms(std::max<Duration>(recent.due - Clock::now(), 0s) / 1ms + 1);
  co_return recent.reply;
}

}  // namespace cistern::meta
