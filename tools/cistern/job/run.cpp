#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/process/child.hpp"

#include <sys/wait.h>
#include <csignal>
#include "tools/cistern/process/preload.hpp"

namespace cistern::cli {
namespace {

// Other nodes' writes would land in the bare directory.
Outcome check_reach(const CLI::App& parser, const MountOptions& options, const Words& command) {
  constexpr std::string_view kRemedy = "put `cistern run` after the launcher, or use `cistern start`";
  const bool leaves_nodes_out =
      !options.launch.is_task && options.launch.allocated_nodes > 1 && parser.count("--nodes") == 0;
  if (std::filesystem::path(command.front()).filename() == "srun" && (leaves_nodes_out || options.in_place))
    return {kWrongUsage, fmt::format("the tasks of that srun would not see the mount; {}", kRemedy)};
  if (const auto& sign = options.launch.sign_of_other_nodes;
      sign && options.launch.is_task && parser.count("--nodes") == 0) {
    return {kDone, fmt::format("this node is a job of its own, though {} is set; to join others, give --job, "
                               "--nodes and --rank; --nodes 1 says that one is meant",
                               *sign)};
  }
  if (!leaves_nodes_out) return {};
  return {kDone,
          fmt::format(
              "this mounts on only one of the job's {} nodes; for all, {}; --nodes 1 says that one is meant",
              options.launch.allocated_nodes, kRemedy)};
}

Outcome end_interruptibly(TaskSession& session, bool succeeded) {
  struct sigaction before{};
  struct sigaction telling{};
  telling.sa_flags = static_cast<int>(SA_RESETHAND);
  telling.sa_handler = [](int signal) {
    constexpr std::string_view kWords =
        "cistern: stopped waiting; the drain goes on unless the job is killed, and `cistern status` shows "
        "it\n";
    std::ignore = ::write(STDERR_FILENO, kWords.data(), kWords.size());
    std::raise(signal);
  };
  ::sigaction(SIGINT, nullptr, &before);
  if (before.sa_handler == SIG_DFL) ::sigaction(SIGINT, &telling, nullptr);
  Outcome outcome = session.end(succeeded);
  ::sigaction(SIGINT, &before, nullptr);
  return outcome;
}

int run_command(const MountOptions& options, const Words& own, const Words& command) {
  const auto preload = options.bypass ? preload_with_bypass() : std::string();
  if (!preload) return conclude({kFailed, preload.error().text()});
  auto session = TaskSession::begin(options, own);
  if (!session) return conclude(session.error());
  // Only now, since the daemon has no use for it.
  if (options.bypass) ::setenv("LD_PRELOAD", preload->c_str(), 1);
  const int ending = run_child(command, *session);
  const int status = to_exit_status(ending);
  const int drained = conclude(end_interruptibly(*session, status == 0));
  // A shell goes on with its loop after Ctrl-C unless the command dies of that.
  if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGINT) std::raise(SIGINT);
  return status != 0 ? status : drained;
}

}  // namespace

Command add_run(CLI::App& app, const Words& own, const Words& command) {
  const auto options = std::make_shared<MountOptions>();
  CLI::App* const parser = app.add_subcommand(
      "run",
      "Mount, run a command, wait for the whole job's drain, and unmount; a node's tasks share one mount");
  parser->footer(
      "srun cistern run --in-place /lustre/project -- python train.py\n"
      "srun cistern run /lustre/project /tmp/data -- python train.py --data /tmp/data/imagenet\n"
      "mpirun cistern run --in-place /datasets --in-place /lustre/runs -- ./train");
  declare_mount_options(*parser, *options, Starter::kRun);
  return {parser, [=] {
            const int refusal = conclude(check_reach(*parser, *options, command));
            return refusal != kDone ? refusal : run_command(*options, own, command);
          }};
}

}  // namespace cistern::cli
