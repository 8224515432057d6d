#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <span>

namespace cistern {

// A subcommand, and what to do once its arguments are parsed. That returns the exit status.
struct Command {
  CLI::App* parser;
  std::function<int()> run;
};

// `arguments` are the program's own.
Command add_mount(CLI::App& app, std::span<char*> arguments);
Command add_drain(CLI::App& app);
Command add_unmount(CLI::App& app);
Command add_status(CLI::App& app);
Command add_where(CLI::App& app);
Command add_refresh(CLI::App& app);
Command add_recover(CLI::App& app);

}  // namespace cistern
