#pragma once

#include "fs/drain/plan/drain.pb.h"
#include "fs/layer.hpp"
#include "meta/cluster/cluster.hpp"

namespace cistern::fs {

// Whether the job may be killed soon. While it may, a burst ends at its first pause, and `close` waits for
// the uploads. Every node has one, and they tell each other through the sequencer.
class PreemptionMode {
 public:
  explicit PreemptionMode(Cluster& cluster);

  // From any thread.
  [[nodiscard]] bool is_on() const { return Clock::now() < until_.load(); }

  // Holds here at once, and returns when the other nodes know, or after a short while.
  Task<> declare(Duration length);

 private:
  void extend(Duration length);
  Async<> on_ending(const Ending& ending);

  Cluster& cluster_;
  std::atomic<Instant> until_;
  Instant relayed_until_;
};

}  // namespace cistern::fs
