#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {

Command add_mount(CLI::App& app, const Words& own) {
  const auto options = std::make_shared<MountOptions>();
  CLI::App* const parser = app.add_subcommand(
      "mount", "Start this node's daemon; return when all nodes have met and the mount is usable");
  parser->footer(
      "cistern mount /lustre/project /tmp/data\ncistern mount /lustre/project /tmp/data --job run1 --nodes 4 "
      "--rank 0 --cache /ssd:500G");
  declare_mount_options(*parser, *options, Starter::kMount);
  return {parser, [=] { return conclude(options->foreground ? become_daemon(own) : start_daemon(own)); }};
}

}  // namespace cistern::cli
