#include <thread>

#include "daemon/options/options.hpp"
#include "daemon/status/job_note.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/inspect/job_list.hpp"
#include "tools/cistern/inspect/status_text.hpp"

namespace cistern::cli {
namespace {

constexpr Duration kTimeoutForStatus = 5s;

struct StatusOptions {
  std::string mount_point;
  std::string job_dir;
  std::string user;
  bool all = false;
  bool as_json = false;
  bool watches = false;
};

// ESHUTDOWN after a clean end.
Result<std::string> status_of_mount(const StatusOptions& options) {
  Json statuses = Json::array();
  const Outcome outcome = ask_daemon(
      options.mount_point, {{"command", "status"}, {"all", options.all}},
      [&](const Json& line) { statuses.push_back(line.value("status", Json())); }, kTimeoutForStatus);
  if (statuses.empty() && outcome.status != kDone) return fail(EIO, "{}", outcome.message);
  if (statuses.empty())
    return fail(ESHUTDOWN, "{} is no longer mounted; its daemon drained and ended",
                printable(options.mount_point));
  if (options.as_json) return to_line(options.all ? statuses : statuses[0]);
  return options.all ? describe_nodes(statuses) : describe_node(statuses[0].get<NodeStatus>());
}

Result<std::string> status_of_job(const StatusOptions& options) {
  const auto note = read_note(options.job_dir);
  if (note) return options.as_json ? to_line(*note) : describe_note(*note);
  if (note.error().code == EPROTO) return Failure(note.error());
  const std::string name = printable(options.job_dir);
  if (note.error().code != ENOENT)
    return fail(EIO, "can't read the status in {}: {}", name, note.error().text());
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::path(options.job_dir) / "secret", error))
    return fail(EIO,
                "there is no status in {}: its job is starting, was killed as it started, or ended without a "
                "node that it had lost",
                name);
  if (const Json jobs = list_jobs_on(options.job_dir); !jobs.empty())
    return options.as_json ? to_line(jobs) : describe_job_list(jobs);
  return fail(ESHUTDOWN,
              "there is no status in {}: its jobs have drained and ended, or have not started, or that is "
              "neither BACKING nor BACKING/.cistern/JOB",
              name);
}

std::string status_of_user(const StatusOptions& options) {
  const Json jobs = list_own_mounts();
  return options.as_json ? to_line(jobs) : jobs.empty() ? "you have no mounts\n" : describe_job_list(jobs);
}

int show_status(const StatusOptions& options) {
  if (!options.mount_point.empty() && !options.job_dir.empty())
    return conclude({kWrongUsage, "give either MOUNTPOINT or --job-dir; see `cistern status --help`"});
  if (const Outcome acting = act_as(options.user); acting.status != kDone) return conclude(acting);
  const bool redraws = options.watches && !options.as_json && ::isatty(STDOUT_FILENO) != 0;
  for (bool first = true;; first = false) {
    const auto text = !options.job_dir.empty()      ? status_of_job(options)
                      : options.mount_point.empty() ? status_of_user(options)
                                                    : status_of_mount(options);
    if (!text)
      return conclude({!first && text.error().code == ESHUTDOWN ? kDone : kFailed, text.error().text()});
    fmt::print("{}{}", redraws ? "\033[H\033[J" : first || options.as_json ? "" : "\n", *text);
    if (std::fflush(stdout) != 0 || !options.watches) return kDone;
    std::this_thread::sleep_for(1s);
  }
}

}  // namespace

Command add_status(CLI::App& app) {
  const auto options = std::make_shared<StatusOptions>();
  CLI::App* const parser =
      app.add_subcommand("status", "Show where reads came from, and what has yet to drain");
  parser->footer(
      "cistern status /tmp/data --all --watch\ncistern status --job-dir "
      "/lustre/project/.cistern/slurm-4711.0");
  parser
      ->add_option("MOUNTPOINT", options->mount_point,
                   "As it was given to `mount`, `run` or `start` (default: list your mounts, on any machine)")
      ->type_name("");
  parser
      ->add_option("--job-dir", options->job_dir,
                   "Instead of MOUNTPOINT, on any machine: the last status of the job that meets there; for "
                   "BACKING, a list of its jobs")
      ->type_name("DIR");
  parser->add_flag("--all", options->all, "Every node of the job");
  parser->add_flag("--watch", options->watches, "Again every second, until the job ends");
  parser->add_flag("--json", options->as_json, "Print one line of JSON; with --all, a list");
  declare_user_option(*parser, options->user);
  return {parser, [=] { return show_status(*options); }};
}

}  // namespace cistern::cli
