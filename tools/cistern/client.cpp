#include "tools/cistern/client.hpp"

#include "daemon/control/sizes.hpp"

namespace cistern {

Outcome ask_daemon(const std::string& mount_point, const Json& request,
                   const std::function<void(const Json&)>& on_line) {
  const auto rendezvous = Rendezvous::of(resolve_mount_point(mount_point));
  if (!rendezvous) return {kFailed, rendezvous.error().text()};
  if (auto daemon = rendezvous->connect(); daemon && daemon->send(request)) {
    while (const auto line = daemon->receive()) {
      if (const auto outcome = to_outcome(*line)) return *outcome;
      on_line(*line);
    }
  }
  return rendezvous->last_outcome().value_or(Outcome{
      kFailed, fmt::format("{} is not one of your Cistern mounts; give the MOUNTPOINT of `cistern mount`",
                           printable(mount_point))});
}

int wait_for_daemon(const std::string& mount_point, const Json& request) {
  const bool terminal = ::isatty(STDERR_FILENO) != 0;
  const std::string_view wipe = terminal ? "\r\033[K" : "";
  std::string last_error;
  const Outcome outcome = ask_daemon(mount_point, request, [&](const Json& line) {
    const Json progress = line.value("progress", Json::object());
    const std::string error = progress.value("error", "");
    fmt::print(stderr, "{}", wipe);
    if (!error.empty() && error != std::exchange(last_error, error)) complain("still trying: " + error);
    if (terminal) {
      fmt::print(stderr, "draining {} in {} changes", format_size(progress.value("bytes", uint64_t{0})),
                 progress.value("records", uint64_t{0}));
    }
  });
  fmt::print(stderr, "{}", wipe);
  if (outcome.status == kDone && !outcome.message.empty()) fmt::print("{}\n", outcome.message);
  return conclude(outcome);
}

int conclude(const Outcome& outcome) {
  if (outcome.status != kDone) complain(outcome.message);
  return outcome.status;
}

}  // namespace cistern
