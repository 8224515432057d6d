#include "fs/drain/state/name_list.hpp"

#include <fmt/ranges.h>

#include <vector>

namespace cistern::fs {
namespace {

constexpr size_t kMaxNamesInMessage = 20;

}  // namespace

std::string list_names(const std::set<std::string>& names) {
  const std::vector shown(names.begin(), std::ranges::next(names.begin(), kMaxNamesInMessage, names.end()));
  const size_t more = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace cistern::fs
