#pragma once

#include <set>
#include <string>

#include "fs/layer.hpp"

namespace cistern::fs {

// For a message: the first twenty.
std::string list_names(const std::set<std::string>& names);

}  // namespace cistern::fs
