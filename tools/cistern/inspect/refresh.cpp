#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/client/paths.hpp"

namespace cistern::cli {

Command add_refresh(CLI::App& app) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  CLI::App* const parser =
      app.add_subcommand("refresh", "Show on all nodes what was changed outside the job");
  parser->footer("cistern refresh /tmp/data/config.yaml");
  parser->add_option("PATH", *paths, "A file, or a directory and all below it, in a mount")
      ->required()
      ->type_name("");
  return {parser, [=] {
            int status = kDone;
            for (const std::string& path : *paths) {
              status = std::max(status, conclude(ask_about_path(path, "refresh", [](const Json&) {})));
            }
            return status;
          }};
}

}  // namespace cistern::cli
