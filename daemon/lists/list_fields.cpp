#include "daemon/lists/list_fields.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

using namespace std::string_view_literals;

// The likeliest first.
constexpr std::array kPathWords{"path"sv,      "paths"sv,  "filepath"sv, "pathname"sv,  "filename"sv,
                                "filenames"sv, "file"sv,   "files"sv,    "imagename"sv, "image"sv,
                                "images"sv,    "sample"sv, "samples"sv,  "shard"sv,     "shards"sv,
                                "name"sv,      "names"sv};
constexpr std::array kWeightWords{"weight"sv, "weights"sv, "priority"sv,   "importance"sv,
                                  "score"sv,  "loss"sv,    "probability"sv};

// By its whole name, or else by its last word: `file_size` holds no files.
std::optional<size_t> find_column(const std::vector<std::string>& fields,
                                  std::span<const std::string_view> words) {
  for (const std::string_view word : words) {
    const auto found = std::ranges::find_if(fields, [&](const std::string& field) {
      const std::vector<std::string> parts = split(field, " _-#:");
      return !parts.empty() && (parts.back() == word || fmt::format("{}", fmt::join(parts, "")) == word);
    });
    if (found != fields.end()) return found - fields.begin();
  }
  return std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

Result<std::string> take_quoted(std::string_view& text) {
  const char quote = text.front();
  std::string inner;
  for (text.remove_prefix(1);; text.remove_prefix(1)) {
    const size_t end = text.find(quote);
    if (end == std::string_view::npos) return fail(EINVAL, "a quote is not closed");
    inner += text.substr(0, end);
    text.remove_prefix(end + 1);
    if (!text.starts_with(quote)) return inner;
    inner += quote;
  }
}

Result<std::vector<std::string>> split_fields(std::string_view line, char separator) {
  std::vector<std::string> fields;
  for (bool more = true; more;) {
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    std::string& field = fields.emplace_back();
    const bool has_quotes = is_quoted(line);
    if (has_quotes) {
      LET(field, take_quoted(line));
    }
    const size_t end = line.find(separator);
    const std::string_view bare = trimmed(line.substr(0, end));
    if (has_quotes && !bare.empty()) return fail(EINVAL, "'{}' follows a closing quote", printable(bare));
    field += bare;
    more = end != std::string_view::npos;
    if (more) line.remove_prefix(end + 1);
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

std::optional<double> to_real(std::string_view text) {
  text = trimmed(text);
  if (text.size() > 2 && is_quoted(text) && text.back() == text.front())
    text = text.substr(1, text.size() - 2);
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::ranges::replace(digits, ',', '.');
  double number = std::numeric_limits<double>::infinity();
  const char* const end = digits.data() + digits.size();
  if (digits.empty() || std::from_chars(digits.data(), end, number).ptr != end) return std::nullopt;
  return number;
}

Result<float> to_weight(std::string_view text) {
  const double number = to_real(text).value_or(-1);
  if (number >= 0 && number <= std::numeric_limits<float>::max()) return static_cast<float>(number);
  return fail(EINVAL,
              "'{}' is no weight; give a number from 0, name the columns in a header such as `path,label`, "
              "or put quotes around the path",
              printable(trimmed(text).substr(0, 80)));
}

std::optional<Columns> read_header(std::string_view line) {
  const auto separator = std::ranges::find_if(kListSeparators, [&](char one) { return line.contains(one); });
  Columns columns{separator == kListSeparators.end() ? ',' : *separator};
  std::string lower(line);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto fields = split_fields(lower, columns.separator).value_or(std::vector<std::string>());
  const auto path = find_column(fields, kPathWords);
  // Pandas and R put a row number first, under no name, and number the columns that have none.
  if (!path && fields.size() > 1 && fields[0].empty() && fields[1].find_first_of("./") == std::string::npos) {
    const bool is_numbered = fields.size() == 3 && fields[2] == "1";
    return Columns{columns.separator, fields.size(), 1, is_numbered ? 2 : find_column(fields, kWeightWords)};
  }
  if (!path || fields[*path].find_first_of("./0123456789") != std::string::npos ||
      std::ranges::any_of(fields, [](const std::string& field) { return to_real(field).has_value(); }))
    return std::nullopt;
  columns.count = fields.size();
  columns.path = *path;
  if (const auto weight = find_column(fields, kWeightWords); weight != path) columns.weight = weight;
  return columns;
}

}  // namespace cistern::daemon
