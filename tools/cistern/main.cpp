#include <csignal>

#include "daemon/options/arguments.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/help/help.hpp"
#include "tools/cistern/job/places.hpp"

int main(int argc, char** argv) {
  using namespace cistern::cli;
  // A launcher may have left it ignored, and then no child can be waited for.
  std::signal(SIGCHLD, SIG_DFL);
  Words words(argv, argv + argc);
  if (argc > 1 && words[1] == kStepArgument) return conclude(become_daemon({words.begin() + 2, words.end()}));
  if (argc > 1 && words[1] == "help") {
    words.erase(words.begin() + 1);
    words.emplace_back("--help");
  }
  const bool runs = words.size() > 1 && words[1] == "run";
  const auto dashes = runs ? std::ranges::find(words, "--") : words.end();
  Words command(dashes + (dashes == words.end() ? 0 : 1), words.end());
  words.erase(dashes, words.end());
  Words own(words.begin() + std::min<ptrdiff_t>(2, std::ssize(words)), words.end());
  if (const auto nested = nest_places(own, command); !nested)
    return conclude({kWrongUsage, nested.error().text()});
  words.resize(std::min<size_t>(2, words.size()));
  words.insert(words.end(), own.begin(), own.end());

  CLI::App app("A job's own cache and write buffer in front of a shared file system", "cistern");
  app.set_version_flag("--version", "cistern " CISTERN_VERSION, "Print the version");
  app.set_help_flag("-h,--help", "Print this help");
  app.require_subcommand(0, 1);
  app.footer(
      "srun cistern run --in-place /lustre/project -- python train.py\ncistern status "
      "/lustre/project\ncistern run --help");
  app.formatter_fn([](const CLI::App* shown, const std::string&, CLI::AppFormatMode) {
    return help_text(page_of(*shown));
  });
  const std::array commands{add_run(app, own, command),
                            add_start(app, own),
                            add_stop(app),
                            add_mount(app, own),
                            add_drain(app),
                            add_unmount(app),
                            add_status(app),
                            add_report(app),
                            add_where(app),
                            add_refresh(app),
                            add_warm(app),
                            add_plan(app),
                            add_order(app),
                            add_recover(app),
                            add_doctor(app, own),
                            add_bench(app),
                            add_estimate(app),
                            add_completion(app),
                            add_manual(app)};
  if (runs && command.empty() && std::ranges::count(own, "--help") + std::ranges::count(own, "-h") == 0) {
    complain(
        "put `--` and the command to run last, as in `cistern run --in-place BACKING -- python train.py`");
    return kWrongUsage;
  }
  std::vector<char*> arguments = to_arguments(words);
  if (const auto status = parse_arguments(app, std::span(arguments).first(words.size()))) return *status;
  for (const Command& one : commands) {
    if (one.parser->parsed()) return one.run();
  }
  complain("name a command, such as run, status or doctor; see `cistern --help`");
  return kWrongUsage;
}
