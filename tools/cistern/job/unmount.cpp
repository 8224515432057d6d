#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {

Command add_unmount(CLI::App& app) {
  const auto options = std::make_shared<DrainOptions>();
  CLI::App* const parser = app.add_subcommand("unmount", "Drain this node, unmount, and leave the job");
  parser->alias("umount");
  parser->footer("cistern unmount /tmp/data");
  declare_drain_options(*parser, *options);
  return {parser, [=] { return wait_for_drain(*options, {{"command", "unmount"}}); }};
}

}  // namespace cistern::cli
