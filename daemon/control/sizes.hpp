#pragma once

#include <cstdint>

#include "transport/runtime/error.hpp"

namespace cistern {

// Takes a size as people type it. A bare letter and "iB" are binary, "B" is decimal: 500M, 1.5TiB, 2 gb.
Result<uint64_t> parse_size(std::string_view text);
std::string format_size(uint64_t bytes);

}  // namespace cistern
