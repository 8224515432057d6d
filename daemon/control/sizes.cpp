#include "daemon/control/sizes.hpp"

#include <charconv>
#include <cmath>

namespace cistern {

Result<uint64_t> parse_size(std::string_view text) {
  const Failure malformed =
      fail(EINVAL, "'{}' is not a size; write it as 500M, 1.5TiB or 2 GB", printable(text));
  const size_t start = text.find_first_not_of(" \t");
  if (start == std::string_view::npos) return malformed;
  double number = 0;
  const auto parsed = std::from_chars(text.begin() + start, text.end(), number, std::chars_format::fixed);
  if (parsed.ec != std::errc{} || !std::isfinite(number) || std::signbit(number)) return malformed;

  std::string unit;
  for (const unsigned char letter : std::string_view(parsed.ptr, text.end())) {
    if (std::isspace(letter) == 0) unit += static_cast<char>(std::tolower(letter));
  }
  if (!unit.empty() && unit != "b") {
    const size_t prefix = std::string_view("kmgtp").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (prefix == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b"))
      return malformed;
    number *= std::pow(rest == "b" ? 1000.0 : 1024.0, prefix + 1);
  }
  if (number >= 0x1p62) return fail(EINVAL, "'{}' is too large; sizes end at 4096P", printable(text));
  return static_cast<uint64_t>(std::llround(number));
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto number = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; number >= 1024; ++prefix) number /= 1024;
  return fmt::format("{:.1f} {}iB", number, std::string_view("KMGTPE")[prefix]);
}

}  // namespace cistern
