#include "daemon/lifecycle/signal_handler.hpp"

#include <sys/signalfd.h>

#include "daemon/host/job_processes.hpp"
#include "daemon/options/signals.hpp"

namespace cistern::daemon {
namespace {

// Its other steps have had the same signal, and may be about to save.
Task<> outlast_the_job(Node& node, MountLifecycle& lifecycle, const std::string& allocation) {
  for (bool others = !allocation.empty(); others;) {
    co_await node.loop.sleep(200ms);
    others = co_await node.pools.disk->run([&] { return has_process_with(allocation, kStepVariable); });
  }
  lifecycle.stop();
}

}  // namespace

Task<> heed_warning(Node& node) { return node.writes.preemption.declare(kWarningLasts); }

Task<> heed_signals(int signals, Node& node, MountLifecycle& lifecycle, const MountOptions& options) {
  for (bool outlasting = false;;) {
    co_await node.loop.readable(signals);
    signalfd_siginfo received{};
    if (::read(signals, &received, sizeof received) <= 0) continue;
    const auto signal = static_cast<int>(received.ssi_signo);
    if (is_warning(signal)) node.loop.spawn([&] { return heed_warning(node); });
    if (signal != SIGTERM && signal != SIGINT) continue;
    if (options.scope == MountScope::kUntilSignal || !lifecycle.is_serving()) {
      lifecycle.stop();
    } else if (options.scope == MountScope::kJob && !std::exchange(outlasting, true)) {
      node.loop.spawn([&] { return outlast_the_job(node, lifecycle, options.launch.allocation); });
    }
  }
}

}  // namespace cistern::daemon
