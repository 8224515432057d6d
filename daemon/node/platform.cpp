#include "daemon/node/platform.hpp"

#include "daemon/startup/network.hpp"
#include "transport/async/thread_pool.hpp"

namespace cistern::daemon {

Platform Platform::real(Loop& loop, BufferPool& buffers, const MountOptions& options, Tuning tuning) {
  return {.listen =
              [&, tuning](Alerts& alerts, Secret secret) {
                return listen_as_asked(loop, buffers, alerts, std::move(secret), options, tuning.workers);
              },
          .make_pool = [&](size_t threads) { return std::make_unique<ThreadPool>(loop, threads); },
          .survey_tiers = fs::survey_tiers,
          .tuning = tuning};
}

}  // namespace cistern::daemon
