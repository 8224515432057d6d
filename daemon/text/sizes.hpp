#pragma once

#include <cstdint>

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

// Takes a size as people type it. A bare letter and "iB" are binary, "B" is decimal: 500M, 1.5TiB, 2 gb.
Result<uint64_t> parse_size(std::string_view text);
std::string format_size(uint64_t bytes);

// Bytes a second, from a size with or without "/s": 200MB/s, 1.5G.
Result<double> parse_rate(std::string_view text);
// A number above 0, in powers of a thousand: 405B, 350M, 1.5 trillion, 7e9, 7,000,000.
Result<double> parse_count(std::string_view text);
// Above 0 and up to 1, from 0.1 or 10%.
Result<double> parse_share(std::string_view text);

}  // namespace cistern::daemon
