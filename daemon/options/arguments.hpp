#pragma once

#include <CLI/CLI.hpp>
#include <span>

#include "daemon/options/options.hpp"

namespace cistern::daemon {

// For an option's callback.
template <class Value>
Value valid(const char* option, Result<Value> parsed) {
  if (!parsed) throw CLI::ValidationError(option, parsed.error().text());
  return std::move(*parsed);
}

// These return the status to exit with, after help or a one-line complaint; nothing if the program is to go
// on. `arguments` begin with the program's name.
std::optional<int> parse_arguments(CLI::App& app, std::span<char*> arguments);
std::optional<int> parse_daemon_arguments(const std::function<void(CLI::App&)>& declare,
                                          std::span<char*> arguments);

// A line for each CISTERN_* variable that stands for none of its options.
std::vector<std::string> name_unknown_variables(const CLI::App& command);

}  // namespace cistern::daemon
