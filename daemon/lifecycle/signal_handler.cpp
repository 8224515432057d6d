#include "daemon/lifecycle/signal_handler.hpp"

#include <sys/signalfd.h>

#include <fstream>

#include "daemon/options/signals.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

// Some programs use the same signals for other things, and then run on for days.
constexpr Duration kWarningLasts = 30min;

bool has_other_processes(const std::string& allocation) {
  std::error_code error;
  for (const auto& process : std::filesystem::directory_iterator("/proc", error)) {
    if (!to_number(process.path().filename().native())) continue;
    std::ifstream environment(process.path() / "environ");
    bool is_of_job = false;
    bool is_ours = false;
    for (std::string setting; std::getline(environment, setting, '\0');) {
      is_of_job = is_of_job || setting == allocation;
      is_ours = is_ours || setting.starts_with(kStepVariable);
    }
    if (is_of_job && !is_ours) return true;
  }
  return false;
}

// Its other steps have had the same signal, and may be about to save.
Task<> outlast_the_job(Node& node, MountLifecycle& lifecycle, const std::string& allocation) {
  for (bool others = !allocation.empty(); others;) {
    co_await node.loop.sleep(200ms);
    others = co_await node.pools.disk->run([&] { return has_other_processes(allocation); });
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
