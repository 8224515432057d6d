#include "daemon/node/sequencer_host.hpp"

namespace cistern::daemon {
namespace {

constexpr size_t kMaxCheckpoints = 1000;

}  // namespace

SequencerHost::SequencerHost(Cluster& cluster, Factory make) : cluster_(cluster), make_(std::move(make)) {
  cluster.on_epoch([this](const Epoch& before) { start_epoch(before); });
}

void SequencerHost::start_epoch(const Epoch& before) {
  if (!parts_) return begin_term();
  if (!parts_->term.is_active()) return;
  parts_->term.start_epoch(before);
  if (!parts_->term.is_active()) cluster_.loop().spawn([this] { return end_term(); });
}

void SequencerHost::begin_term() {
  if (!cluster_.is_sequencer()) return;
  parts_ = make_();
  parts_->term.start_epoch({});
}

Task<> SequencerHost::end_term() {
  co_await parts_->term.join();
  last_checkpoints_ = checkpoints();
  parts_.reset();
  begin_term();
}

Async<> SequencerHost::suspend_drain() const {
  if (current() == nullptr) co_return fail(ErrorKind::kWrongNode);
  co_return co_await parts_->drain.suspend();
}

DrainStatus SequencerHost::outlook() const {
  return current() != nullptr ? parts_->reporter.outlook() : DrainStatus();
}

Pacing SequencerHost::checkpoints() const {
  return parts_ ? parts_->pacer.report(kMaxCheckpoints) : last_checkpoints_;
}

}  // namespace cistern::daemon
