#pragma once

#include "daemon/node/sequencer_parts.hpp"

namespace cistern::daemon {

// Makes the sequencer's parts when an epoch gives this node that role. When one takes it away, it stops their
// tasks, waits for those, and destroys the parts.
class SequencerHost {
 public:
  using Factory = std::function<std::unique_ptr<SequencerParts>()>;

  SequencerHost(Cluster& cluster, Factory make);

  // Null unless this node is the sequencer. Hold Term::enter to keep it over a `co_await`.
  [[nodiscard]] SequencerParts* current() const {
    return parts_ && parts_->term.is_active() ? parts_.get() : nullptr;
  }
  // Whether nothing of any term is left.
  [[nodiscard]] bool is_at_rest() const { return !parts_; }

  // See Drain::suspend.
  Async<> suspend_drain() const;
  // See DrainReporter. Empty on any other node.
  [[nodiscard]] DrainStatus outlook() const;
  // The checkpoints of this node's present term, or else of its last.
  [[nodiscard]] Pacing checkpoints() const;

 private:
  void start_epoch(const Epoch& before);
  void begin_term();
  Task<> end_term();

  Cluster& cluster_;
  Factory make_;
  std::unique_ptr<SequencerParts> parts_;
  Pacing last_checkpoints_;
};

}  // namespace cistern::daemon
