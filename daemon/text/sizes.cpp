#include "daemon/text/sizes.hpp"

#include <charconv>
#include <cmath>
#include <map>

namespace cistern::daemon {

namespace {

// The number that `text` begins with, and the rest in lower case. Spaces don't count.
std::optional<std::pair<double, std::string>> split_number(std::string_view text) {
  std::string bare;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) bare += static_cast<char>(std::tolower(letter));
  }
  const std::string_view digits = bare;
  double number = 0;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), number);
  if (parsed.ec != std::errc{} || !std::isfinite(number) || number <= 0) return std::nullopt;
  return std::pair(number, std::string(parsed.ptr, digits.end()));
}

// "7,000,000" and "7_000_000", but not "7,5".
std::string without_grouping(std::string_view text) {
  std::string plain;
  for (size_t index = 0; index < text.size(); ++index) {
    const bool groups = index > 0 && (text[index] == ',' || text[index] == '_') &&
                        std::min(text.size(), text.find_first_not_of("0123456789", index + 1)) == index + 4;
    if (!groups) plain += text[index];
  }
  return plain;
}

}  // namespace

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

Result<double> parse_rate(std::string_view text) {
  constexpr uint64_t kMinRate = 1024;
  const size_t slash = text.ends_with("Bps") ? text.size() - 2 : std::min(text.rfind('/'), text.size());
  const auto per = split_number(fmt::format("1{}", text.substr(slash)));
  const auto size = parse_size(text.substr(0, slash));
  // As networks are measured: 10Gb/s.
  const bool is_in_bits =
      text.contains("Kb") || text.contains("Mb") || text.contains("Gb") || text.contains("Tb");
  if (!size || is_in_bits || !per ||
      !(per->second.empty() || per->second == "ps" || per->second == "/s" || per->second == "/sec"))
    return fail(EINVAL, "'{}' is not a rate in bytes; write it as 200MB/s or 1.5G", printable(text));
  if (*size < kMinRate)
    return fail(EINVAL, "'{}' is under 1 KiB a second; write it as 200MB/s or 1.5G", printable(text));
  return static_cast<double>(*size);
}

Result<double> parse_count(std::string_view text) {
  static const std::map<std::string_view, double> kFactors{
      {"", 1},     {"k", 1e3}, {"thousand", 1e3}, {"m", 1e6},  {"million", 1e6},  {"b", 1e9},
      {"bn", 1e9}, {"g", 1e9}, {"billion", 1e9},  {"t", 1e12}, {"trillion", 1e12}};
  const auto parts = split_number(without_grouping(text));
  if (!parts || !kFactors.contains(parts->second))
    return fail(EINVAL, "'{}' is not a number above 0; write it in digits, with K, M, B or T if you like",
                printable(text));
  return parts->first * kFactors.at(parts->second);
}

Result<double> parse_share(std::string_view text) {
  const auto parts = split_number(text);
  const double share = !parts                  ? 0
                       : parts->second == "%"  ? parts->first / 100
                       : parts->second.empty() ? parts->first
                                               : 0;
  if (share == 0 || share > 1)
    return fail(EINVAL, "'{}' is not a share above 0 and up to 1; write it as 0.1 or 10%", printable(text));
  return share;
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto number = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; number >= 1024; ++prefix) number /= 1024;
  return fmt::format("{:.1f} {}iB", number, std::string_view("KMGTPE")[prefix]);
}

}  // namespace cistern::daemon
