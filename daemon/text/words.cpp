#include "daemon/text/words.hpp"

#include <algorithm>
#include <charconv>

namespace cistern::daemon {
namespace {

// Insertions, deletions, replacements and swaps of neighbours, whatever the letters' case.
size_t edits_between(std::string_view from, std::string_view to) {
  const auto same = [&](size_t left, size_t right) {
    return std::tolower(static_cast<unsigned char>(from[left - 1])) ==
           std::tolower(static_cast<unsigned char>(to[right - 1]));
  };
  std::vector cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t left = 0; left <= from.size(); ++left) {
    for (size_t right = 0; right <= to.size(); ++right) {
      size_t& least = cost[left][right] = std::max(left, right);
      if (left == 0 || right == 0) continue;
      least = std::min({cost[left - 1][right] + 1, cost[left][right - 1] + 1,
                        cost[left - 1][right - 1] + (same(left, right) ? 0 : 1)});
      if (left > 1 && right > 1 && same(left, right - 1) && same(left - 1, right))
        least = std::min(least, cost[left - 2][right - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::optional<std::string> variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t start = 0; (start = text.find_first_not_of(separators, start)) != std::string_view::npos;
       start += parts.back().size())
    parts.emplace_back(text.substr(start, text.find_first_of(separators, start) - start));
  return parts;
}

std::optional<uint64_t> to_number(std::string_view text) {
  uint64_t number = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), number);
  if (parsed.ec != std::errc{} || parsed.ptr != text.end()) return std::nullopt;
  return number;
}

std::optional<std::string> closest(std::string_view typed, std::span<const std::string> known) {
  std::optional<std::string> best;
  size_t fewest = typed.size() < 4 ? 2 : 3;
  for (const std::string& name : known) {
    const bool is_part = typed.size() >= 4 && name.contains(typed);
    const size_t edits = std::min<size_t>(edits_between(typed.substr(0, 64), name), is_part ? 2 : SIZE_MAX);
    if (edits < fewest) best = name;
    fewest = std::min(fewest, edits);
  }
  return best;
}

std::string without_port(const std::string& listen) {
  const bool has_port = listen.contains("]:") || std::ranges::count(listen, ':') == 1;
  return has_port ? listen.substr(0, listen.rfind(':')) : listen;
}

}  // namespace cistern::daemon
