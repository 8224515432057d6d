#pragma once

#include <CLI/CLI.hpp>

#include "daemon/host/control_endpoint.hpp"
#include "tools/cistern/layer.hpp"

namespace cistern::cli {

using LineHandler = std::function<void(const Json&)>;

// Passes on each line before the outcome, with progress on a terminal. If the daemon ends meanwhile, the
// outcome is that of its own last drain. With `timeout`, silence for that long is a failure. `ask_again` is
// called once `daemon` leads to the successor of one that has died.
Outcome await_outcome(Channel& daemon, const ControlEndpoint& endpoint, const LineHandler& on_line,
                      const std::function<void()>& ask_again, std::optional<Duration> timeout = {});

// The same, after sending `request` to the daemon of `mount_point`, which may have ended.
Outcome ask_daemon(const std::string& mount_point, const Json& request, const LineHandler& on_line,
                   std::optional<Duration> timeout = {});

// For `drain` and `unmount`.
struct DrainOptions {
  std::string mount_point;
  std::optional<double> timeout;
  std::string user;
};
void declare_drain_options(CLI::App& command, DrainOptions& options);
// Returns the exit status.
int wait_for_drain(const DrainOptions& options, Json request);

// For --user.
Outcome act_as(const std::string& user);

// Prints its message on standard error. Returns the exit status.
int conclude(const Outcome& outcome);

}  // namespace cistern::cli
