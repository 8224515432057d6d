#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {

Command add_doctor(CLI::App& app, const Words& own) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* const parser =
      app.add_subcommand("doctor", "Check this node or a whole job, and say how to mend what is amiss");
  parser->footer("srun cistern doctor /lustre/project\ncistern doctor --scratch /local/ssd");
  declare_doctor_options(*parser, *options);
  return {parser, [options, arguments = own]() mutable {
            arguments.emplace(arguments.begin(), kDoctorArgument);
            return conclude(become_daemon(arguments));
          }};
}

}  // namespace cistern::cli
