#pragma once

#include <cstdint>

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

constexpr uint64_t kMaxListLines = 20'000'000;
constexpr uint64_t kMaxListBytes = uint64_t{2} << 30U;

// A list's file, or standard input for "-". EFBIG past the limits.
Result<std::string> read_list_text(const std::string& file);
// As UTF-8, or the bytes that it has, with a line feed between lines.
Result<std::string> decode_list_text(std::string bytes);

}  // namespace cistern::daemon
