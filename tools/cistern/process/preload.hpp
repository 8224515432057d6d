#pragma once

#include <string>

#include "tools/cistern/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::cli {

// The value of LD_PRELOAD for a command that is run with --bypass.
Result<std::string> preload_with_bypass();

}  // namespace cistern::cli
