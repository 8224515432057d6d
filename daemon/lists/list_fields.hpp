#pragma once

#include <optional>
#include <vector>

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

// The fields of one line of a list.
namespace cistern::daemon {

// By precedence: a list that has tabs may have commas in its names and numbers.
constexpr std::string_view kListSeparators = "\t;,";

std::string_view trimmed(std::string_view text);
inline bool is_quoted(std::string_view text) { return text.starts_with('"') || text.starts_with('\''); }
// Takes what is in quotes off the start of `text`. A doubled quote stands for one.
Result<std::string> take_quoted(std::string_view& text);
// Without quotes, and without empty ones at the end.
Result<std::vector<std::string>> split_fields(std::string_view line, char separator);
// With a decimal point or comma, perhaps in quotes. It may be no valid weight.
std::optional<double> to_real(std::string_view text);
Result<float> to_weight(std::string_view text);

// What a header says.
struct Columns {
  char separator = ',';
  size_t count = 1;
  size_t path = 0;
  std::optional<size_t> weight;
};

// Empty unless one of its fields is a usual name for a column of paths.
std::optional<Columns> read_header(std::string_view line);

}  // namespace cistern::daemon
