#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <span>

#include "tools/cistern/client/daemon_process.hpp"

namespace cistern::cli {

// A subcommand, and what to do once its arguments are parsed. That returns the exit status. The parser's
// footer holds its examples, a line each.
struct Command {
  CLI::App* parser;
  std::function<int()> run;
};

// `own` are the subcommand's arguments, as they were typed.
Command add_run(CLI::App& app, const Words& own, const Words& command);
Command add_start(CLI::App& app, const Words& own);
Command add_stop(CLI::App& app);
Command add_mount(CLI::App& app, const Words& own);
Command add_drain(CLI::App& app);
Command add_unmount(CLI::App& app);
Command add_status(CLI::App& app);
Command add_where(CLI::App& app);
Command add_refresh(CLI::App& app);
Command add_warm(CLI::App& app);
Command add_plan(CLI::App& app);
Command add_order(CLI::App& app);
Command add_recover(CLI::App& app);
Command add_report(CLI::App& app);
Command add_estimate(CLI::App& app);
Command add_bench(CLI::App& app);
Command add_doctor(CLI::App& app, const Words& own);
Command add_completion(CLI::App& app);
Command add_manual(CLI::App& app);

}  // namespace cistern::cli
