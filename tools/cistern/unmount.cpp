#include "tools/cistern/client.hpp"
#include "tools/cistern/commands.hpp"

namespace cistern {

Command add_unmount(CLI::App& app) {
  const auto mount_point = std::make_shared<std::string>();
  CLI::App* const parser = app.add_subcommand("unmount", "Drain this node, unmount, and leave the job");
  parser->alias("umount");
  parser->add_option("MOUNTPOINT", *mount_point)->required()->type_name("");
  return {parser, [=] { return wait_for_daemon(*mount_point, {{"command", "unmount"}}); }};
}

}  // namespace cistern
