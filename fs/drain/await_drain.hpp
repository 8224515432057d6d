#pragma once

#include "fs/drain/plan/drain.pb.h"
#include "fs/layer.hpp"
#include "meta/cluster/cluster.hpp"

namespace cistern::fs {

// From any node: waits until the drain has passed the journal's present end, or with `request.origin` all
// that depends on that node. `progress` hears of each state, and ends the wait by returning false.
inline Async<DrainStatus> await_drain(Cluster& cluster, AwaitDrain request,
                                      std::function<bool(const DrainStatus&)> progress) {
  for (;;) {
    CO_LET(const DrainStatus state, co_await cluster.call_sequencer<DrainStatus>(request));
    if (state.done() || !progress(state) || state.conflict()) co_return state;
    request.set_upto(state.upto());
    request.set_since(state.since());
  }
}

}  // namespace cistern::fs
