#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// Taking apart what users and launchers write.
#include "daemon/layer.hpp"

namespace cistern::daemon {

// Empty if it is unset or blank.
std::optional<std::string> variable(const char* name);
// Without empty parts.
std::vector<std::string> split(std::string_view text, std::string_view separators);
// Decimal digits and nothing else.
std::optional<uint64_t> to_number(std::string_view text);
// Of an ADDRESS[:PORT].
std::string without_port(const std::string& listen);
// The one of `known` that `typed` is most likely a slip for, if any is close.
std::optional<std::string> closest(std::string_view typed, std::span<const std::string> known);

}  // namespace cistern::daemon
