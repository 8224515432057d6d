#include <cstdio>

#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace {

constexpr Duration kTimeoutForReport = 60s;

struct ReportOptions {
  std::string mount_point;
  std::string output;
  std::string user;
  bool as_json = false;
};

Outcome save_report(const std::string& text, const std::string& output) {
  std::FILE* const file = output == "-" ? stdout : std::fopen(output.c_str(), "we");
  const bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr && std::fclose(file) == 0 && written) return {};
  return {kFailed, fmt::format("can't write {}: {}; name another file with -o", printable(output),
                               describe_errno(errno))};
}

Outcome make_report(const ReportOptions& options) {
  if (Outcome acting = act_as(options.user); acting.status != kDone) return acting;
  std::string text;
  Outcome outcome = ask_daemon(
      options.mount_point, {{"command", "report"}, {"json", options.as_json}},
      [&](const Json& line) { text += line.value("report", ""); }, kTimeoutForReport);
  if (outcome.status != kDone) return outcome;
  if (text.empty()) {
    return {kFailed,
            fmt::format("{} is no longer mounted; with --report FILE, a job writes its report as it ends",
                        printable(options.mount_point))};
  }
  const bool is_named = !options.output.empty() || options.as_json;
  const std::string output = !options.output.empty() ? options.output
                             : options.as_json       ? "-"
                                                     : "cistern-report.html";
  outcome = save_report(text, output);
  if (outcome.status == kDone && !is_named) outcome.message = "the report is in " + output;
  return outcome;
}

}  // namespace

Command add_report(CLI::App& app) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App* const parser =
      app.add_subcommand("report", "Write the job's I/O so far on one self-contained page");
  parser->footer("cistern report /tmp/data -o io.html");
  parser->add_option("MOUNTPOINT", options->mount_point, "As it was given to `mount`, `run` or `start`")
      ->required()
      ->type_name("");
  parser
      ->add_option("-o,--output", options->output,
                   "Where it goes, or - for standard output (default: cistern-report.html)")
      ->type_name("FILE");
  parser->add_flag("--json", options->as_json,
                   "Its figures instead, as one line of JSON, by default on standard output");
  declare_user_option(*parser, options->user);
  return {parser, [=] { return conclude(make_report(*options)); }};
}

}  // namespace cistern::cli
