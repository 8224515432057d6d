#pragma once

#include <map>

#include "meta/cluster/placement.hpp"
#include "transport/async/alerts.hpp"
#include "transport/rpc/rpc.hpp"

namespace cistern::meta {

// Calls between two members, neither of which is the sequencer. No heartbeat tests their link, so if it
// breaks, neither is excluded. This notices that, and sends the calls through the sequencer until it works.
class Detours {
 public:
  struct Route {
    Member callee;
    Address sequencer;
  };

  Detours(Loop& loop, Rpc& rpc, Alerts& alerts, Duration peer_timeout)
      : loop_(loop), rpc_(rpc), alerts_(alerts), patience_(peer_timeout / 4) {}

  // The call that meets the break fails; its next attempt takes the detour.
  template <class Reply>
  Async<Reply> call(Route route, Rpc::Request request, Duration timeout) {
    Link& link = begin_call(route);
    Forward forward;
    if (link.is_broken) forward = wrap(route, request, timeout);
    auto calling = link.is_broken ? rpc_.call<Reply>(route.sequencer, forward, timeout)
                                  : rpc_.call<Reply>(route.callee.address(), request, timeout);
    auto reply = co_await std::move(calling);
    end_call(link, reply || !is_unreachable(reply.error()));
    co_return reply;
  }

 private:
  struct Link {
    Route route;
    size_t calls = 0;
    // Or when the first of them was made.
    Instant answered;
    Instant next_probe;
    bool is_probed = false;
    bool is_broken = false;
  };

  static Forward wrap(const Route& route, Rpc::Request request, Duration timeout);
  Link& begin_call(const Route& route);
  void end_call(Link& link, bool is_answered);
  Task<> watch();
  void suspect(Link& link);
  Task<> probe(Link& link);

  Loop& loop_;
  Rpc& rpc_;
  Alerts& alerts_;
  const Duration patience_;
  // Those that are in use, or broken.
  std::map<Address, Link> links_;
  bool is_watching_ = false;
};

}  // namespace cistern::meta
