#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

struct ListLine {
  uint32_t number = 0;
  // All of it, without its end.
  std::string_view text;
  std::string path;
  std::optional<float> weight;
};

// What was found besides the files.
struct ListNotes {
  // A header without which the lines would be read otherwise.
  std::string_view needed_header;
  // Guesses that the user should hear of.
  std::vector<std::string> remarks;
};

// Reads a list of files as people save one. Where a line could mean two things, as `a,1` does, `exists`
// decides. An error names its line, also one from `take`.
Result<ListNotes> parse_list(std::string_view text, const std::function<bool(std::string_view path)>& exists,
                             const std::function<Result<>(ListLine&)>& take);

}  // namespace cistern::daemon
