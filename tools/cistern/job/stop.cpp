#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/process/launcher_step.hpp"

namespace cistern::cli {
namespace {

int stop_everywhere(const std::string& mount_point, const std::string& given) {
  const auto step = LauncherStep::of(mount_point);
  if (!step) return conclude({kFailed, step.error().text()});
  const auto launcher = LauncherStep::choose_launcher(given.empty() ? step->launcher().value_or("") : given);
  if (!launcher) return conclude({kWrongUsage, launcher.error().text()});
  // First while all are mounted, and with progress. On a login node there is no daemon to ask.
  if (const auto here = ControlEndpoint::find_shared(resolve_mount_point(mount_point));
      here && here->connect()) {
    if (const int drained = wait_for_drain({mount_point}, {{"command", "drain"}}); drained != kDone)
      return drained;
  }
  return launcher->empty() ? wait_for_drain({mount_point}, {{"command", "unmount"}})
                           : conclude(step->stop(*launcher));
}

}  // namespace

Command add_stop(CLI::App& app) {
  const auto mount_point = std::make_shared<std::string>();
  const auto launcher = std::make_shared<std::string>();
  CLI::App* const parser =
      app.add_subcommand("stop", "From a batch script: drain and unmount on every node of the job");
  parser->footer("cistern stop /tmp/data");
  parser->add_option("MOUNTPOINT", *mount_point, "As it was given to `start`")->required()->type_name("");
  declare_launcher_option(*parser, *launcher);
  return {parser, [=] { return stop_everywhere(*mount_point, *launcher); }};
}

}  // namespace cistern::cli
