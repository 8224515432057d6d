#include "tools/cistern/child.hpp"
#include "tools/cistern/client.hpp"
#include "tools/cistern/commands.hpp"

namespace cistern {

Command add_run(CLI::App& app, const Words& own, const Words& command) {
  const auto options = std::make_shared<MountOptions>();
  CLI::App* const parser = app.add_subcommand(
      "run",
      "Mount, run a command, wait for the whole job's drain, and unmount; a node's tasks share one mount");
  parser->footer(
      "srun cistern run --in-place /lustre/project -- python train.py\n"
      "srun cistern run /lustre/project /tmp/data -- python train.py --data /tmp/data/imagenet\n"
      "mpirun cistern run --in-place /datasets -- cistern run --in-place /lustre/runs -- ./train");
  declare_mount_options(*parser, *options, Starter::kRun);
  return {parser, [=] {
            auto tenancy = Tenancy::begin(*options, own);
            if (!tenancy) return conclude(tenancy.error());
            const int status = run_child(command, *tenancy);
            const int drained = conclude(tenancy->end(status == 0));
            return status != 0 ? status : drained;
          }};
}

}  // namespace cistern
