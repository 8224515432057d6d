#include "daemon/control/options.hpp"
#include "tools/cistern/commands.hpp"

int main(int argc, char** argv) {
  using namespace cistern;
  CLI::App app("Cistern: a job's own cache and write buffer in front of a shared file system.", "cistern");
  app.set_version_flag("--version", "cistern " CISTERN_VERSION);
  app.require_subcommand(0, 1);
  const std::array commands{add_mount(app, {argv, argv + argc}),
                            add_drain(app),
                            add_unmount(app),
                            add_status(app),
                            add_where(app),
                            add_refresh(app),
                            add_recover(app)};
  if (const auto status = parse_arguments(app, argc, argv)) return *status;
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  complain("name a command: mount, drain, unmount, status, where, refresh or recover; see `cistern --help`");
  return kWrongUsage;
}
