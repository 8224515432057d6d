#include "meta/cluster/detours.hpp"

#include <spdlog/spdlog.h>

namespace cistern::meta {

Forward Detours::wrap(const Route& route, Rpc::Request request, Duration timeout) {
  Forward forward;
  forward.set_rank(route.callee.rank());
  forward.set_method(raw(request.method));
  forward.set_request(request.message->SerializeAsString());
  forward.set_timeout_ms(timeout / 1ms);
  return forward;
}

Detours::Link& Detours::begin_call(const Route& route) {
  Link& link = links_[route.callee.address()];
  link.route = route;
  if (link.calls++ == 0) link.answered = Clock::now();
  if (link.is_broken) suspect(link);
  if (!std::exchange(is_watching_, true)) loop_.spawn([this] { return watch(); });
  return link;
}

void Detours::end_call(Link& link, bool is_answered) {
  --link.calls;
  if (is_answered) link.answered = Clock::now();
  if (!is_answered) suspect(link);
}

// A link that drops all packets fails no call.
Task<> Detours::watch() {
  const auto is_in_use = [](const auto& item) { return item.second.calls > 0 || item.second.is_probed; };
  do {
    co_await loop_.sleep(patience_ / 2);
    for (auto& [address, link] : links_) {
      if (link.calls > 0 && Clock::now() - link.answered > patience_) suspect(link);
    }
    std::erase_if(links_, [&](const auto& item) { return !is_in_use(item) && !item.second.is_broken; });
  } while (std::ranges::any_of(links_, is_in_use));
  is_watching_ = false;
}

void Detours::suspect(Link& link) {
  if (Clock::now() < link.next_probe || std::exchange(link.is_probed, true)) return;
  loop_.spawn([this, &link]() -> Task<> {
    co_await probe(link);
    link.is_probed = false;
    link.next_probe = Clock::now() + patience_;
  });
}

Task<> Detours::probe(Link& link) {
  const Route route = link.route;
  const Identify identify;
  auto direct = co_await rpc_.call<Member>(route.callee.address(), identify, patience_);
  if (!direct && !link.is_broken) {
    const Forward forward = wrap(route, identify, patience_);
    const auto relayed = co_await rpc_.call<Member>(route.sequencer, forward, patience_);
    // Then it is one of the two nodes that has failed, and an epoch will tell.
    if (!relayed) co_return;
    // It may only have been stopped for a while.
    direct = co_await rpc_.call<Member>(route.callee.address(), identify, patience_ / 2);
  }
  const bool was_broken = std::exchange(link.is_broken, !direct);
  if (!direct) rpc_.hang_up(route.callee.address());
  if (direct && was_broken) {
    spdlog::info("rank {} can be reached again", route.callee.rank());
    if (std::ranges::none_of(links_, [](const auto& item) { return item.second.is_broken; }))
      alerts_.withdraw(Alerts::Kind::kTransfer);
  } else if (!direct && !was_broken) {
    alerts_.raise(
        Alerts::Kind::kTransfer,
        fmt::format("transfers from rank {} on {} keep failing: {}; they take a slower way, through "
                    "the sequencer; check the network with `cistern doctor BACKING` on all nodes",
                    route.callee.rank(), printable(route.callee.host()), direct.error().text()));
  }
}

}  // namespace cistern::meta
