#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// A process from which this one descends.
struct Ancestor {
  // As the kernel has it, in at most 15 bytes.
  std::string name;
  // Its first argument, in which some daemons say what they are doing.
  std::string title;
  // As it was when the process began. Empty if this one may not read it.
  std::optional<std::map<std::string, std::string>> environment;
};

// The parent comes first.
using Ancestry = std::vector<Ancestor>;

// As far as /proc shows it.
Ancestry read_ancestry();

}  // namespace cistern::daemon
