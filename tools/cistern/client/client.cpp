#include "tools/cistern/client/client.hpp"

#include <poll.h>

#include "daemon/host/identity.hpp"
#include "daemon/status/progress.hpp"
#include "daemon/text/words.hpp"

namespace cistern::cli {
namespace {

constexpr Duration kRedrawInterval = 500ms;

bool is_readable(const Channel& daemon) {
  pollfd socket{daemon.socket().get(), POLLIN, 0};
  return daemon.has_line() || ::poll(&socket, 1, kRedrawInterval / 1ms) > 0;
}

}  // namespace

Outcome await_outcome(Channel& daemon, const ControlEndpoint& endpoint, const LineHandler& on_line,
                      const std::function<void()>& ask_again, std::optional<Duration> timeout) {
  ProgressBar bar;
  for (Instant heard = Clock::now();;) {
    if (!is_readable(daemon)) {
      if (timeout && Clock::now() - heard > *timeout)
        return {kFailed,
                "the daemon does not answer; if it has been stopped, let it go on with `kill -CONT`"};
      if (Clock::now() - heard > 2 * kRedrawInterval) bar.show_waiting();
      continue;
    }
    heard = Clock::now();
    const auto line = daemon.receive();
    if (auto successor = line ? std::nullopt : endpoint.reconnect(daemon)) {
      if (!ask_again) return {kFailed, "the daemon died meanwhile, and has been replaced; run this again"};
      daemon = std::move(*successor);
      ask_again();
      continue;
    }
    if (!line) return endpoint.last_outcome().value_or(Outcome{kFailed, "the daemon has gone"});
    if (const auto outcome = to_outcome(*line)) return *outcome;
    bar.show(*line);
    if (on_line) on_line(*line);
  }
}

Outcome ask_daemon(const std::string& mount_point, const Json& request, const LineHandler& on_line,
                   std::optional<Duration> timeout) {
  const auto endpoint = ControlEndpoint::find(mount_point);
  if (!endpoint) return {kFailed, endpoint.error().text()};
  if (auto daemon = endpoint->connect(); daemon && daemon->send(request))
    return await_outcome(*daemon, *endpoint, on_line, [&] { std::ignore = daemon->send(request); }, timeout);
  return endpoint->last_outcome().value_or(
      Outcome{kFailed, fmt::format("{} is not one of your Cistern mounts on this machine; give the mount's "
                                   "top directory, on one of the job's nodes (srun --jobid=JOB --overlap)",
                                   printable(mount_point))});
}

void declare_drain_options(CLI::App& command, DrainOptions& options) {
  command.add_option("MOUNTPOINT", options.mount_point, "As it was given to `mount`, `run` or `start`")
      ->required()
      ->type_name("");
  command
      .add_option("--timeout", options.timeout,
                  "Stop waiting after this long, with exit status 3; the drain goes on")
      ->type_name("SECONDS");
  declare_user_option(command, options.user);
}

int wait_for_drain(const DrainOptions& options, Json request) {
  if (!(options.timeout.value_or(0) >= 0)) return conclude({kWrongUsage, "--timeout: give seconds, from 0"});
  if (options.timeout) request["timeout"] = std::min(*options.timeout, 1e9);
  Outcome outcome = act_as(options.user);
  if (outcome.status == kDone) outcome = ask_daemon(options.mount_point, request, {});
  if (outcome.status != kDone && variable(kStepVariable))
    outcome.message = fmt::format("on {}: {}", printable(host_name()), outcome.message);
  if (outcome.status != kDone) return conclude(outcome);
  if (!outcome.message.empty()) fmt::print("{}\n", outcome.message);
  return kDone;
}

Outcome act_as(const std::string& user) {
  const auto changed = user.empty() ? false : become_user(user, false);
  return changed ? Outcome{} : Outcome{kFailed, changed.error().text()};
}

int conclude(const Outcome& outcome) {
  complain_of(outcome);
  return outcome.status;
}

}  // namespace cistern::cli
