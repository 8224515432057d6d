#include "transport/base/invariant.hpp"

#include <spdlog/spdlog.h>
#include <cstdlib>

namespace cistern {

void report_broken_invariant(const char* condition, std::source_location where) {
  spdlog::critical(
      "bug: `{}` does not hold at {}:{}; the daemon ends, and `cistern recover` drains what it had",
      condition, where.file_name(), where.line());
  spdlog::shutdown();
  std::abort();
}

}  // namespace cistern
