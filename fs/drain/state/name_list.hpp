#pragma once

#include <set>
#include <string>

namespace cistern {

// For a message: the first twenty.
std::string list_names(const std::set<std::string>& names);

}  // namespace cistern
