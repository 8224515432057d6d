#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/process/launcher_step.hpp"

namespace cistern::cli {
namespace {

Outcome start_everywhere(const MountOptions& options, Words arguments) {
  const auto launcher = LauncherStep::choose_launcher(options.launcher);
  if (!launcher) return {kWrongUsage, launcher.error().text()};
  arguments.emplace_back("--for=job");
  if (launcher->empty()) {
    ::setenv(kStepVariable, "1", 1);
    return start_daemon(arguments);
  }
  auto step = LauncherStep::of(options.mount_point);
  if (!step) return {kFailed, step.error().text()};
  arguments.emplace(arguments.begin(), kStepArgument);
  arguments.emplace_back("--foreground");
  return step->start(*launcher, arguments);
}

}  // namespace

Command add_start(CLI::App& app, const Words& own) {
  const auto options = std::make_shared<MountOptions>();
  CLI::App* const parser = app.add_subcommand(
      "start", "From a batch script: mount on every node of the job, for all of its later steps");
  parser->footer(
      "cistern start /lustre/project /tmp/data\n"
      "srun apptainer exec --bind /tmp/data:/lustre/project image.sif python train.py\ncistern stop "
      "/tmp/data");
  declare_mount_options(*parser, *options, Starter::kStart);
  return {parser, [=] { return conclude(start_everywhere(*options, own)); }};
}

}  // namespace cistern::cli
