#pragma once

#include <span>

#include "daemon/control/options.hpp"

namespace cistern {

// These return the status to exit with, after help or a one-line complaint; nothing if the program is to go
// on. `arguments` begin with the program's name.
std::optional<int> parse_arguments(CLI::App& app, std::span<char*> arguments);
std::optional<int> parse_daemon_arguments(const std::function<void(CLI::App&)>& declare,
                                          std::span<char*> arguments);

}  // namespace cistern
