#include "daemon/text/times.hpp"

#include <charconv>
#include <cmath>
#include <map>

#include "daemon/text/words.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

Result<double> parse_duration(std::string_view text) {
  const Failure malformed =
      fail(EINVAL, "'{}' is not a time; write it as 90 (seconds), 15m, 1.5h or 1-12:00:00", printable(text));
  std::string bare;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) bare += static_cast<char>(std::tolower(letter));
  }
  double seconds = 0;
  if (bare.contains(':')) {
    const auto parts = split(bare, "-:");
    const bool has_days = bare.contains('-');
    if (parts.size() != 1 + static_cast<size_t>(std::ranges::count(bare, ':')) + (has_days ? 1 : 0) ||
        has_days != (parts.size() == 4) || parts.size() > 4)
      return malformed;
    constexpr std::array kUnits{1.0, 60.0, 3600.0, 86400.0};
    for (size_t index = 0; index < parts.size(); ++index) {
      const auto number = to_number(parts[parts.size() - 1 - index]);
      if (!number) return malformed;
      seconds += static_cast<double>(*number) * kUnits.at(index);
    }
  } else {
    static const std::map<std::string_view, double> kUnits{
        {"s", 1},    {"sec", 1},   {"second", 1},  {"m", 60},    {"min", 60},   {"minute", 60},
        {"h", 3600}, {"hr", 3600}, {"hour", 3600}, {"d", 86400}, {"day", 86400}};
    std::string_view rest = bare;
    do {
      double number = 0;
      const auto parsed = std::from_chars(rest.begin(), rest.end(), number, std::chars_format::fixed);
      const auto* const end = std::find_if(parsed.ptr, rest.end(),
                                           [](unsigned char letter) { return std::isdigit(letter) != 0; });
      std::string_view name(parsed.ptr, end);
      if (name.size() > 2 && name.ends_with('s')) name.remove_suffix(1);
      const auto unit = kUnits.find(name.empty() && rest == bare ? "s" : name);
      if (parsed.ec != std::errc{} || unit == kUnits.end() || !std::isfinite(number) || number < 0)
        return malformed;
      seconds += number * unit->second;
      rest = {end, rest.end()};
    } while (!rest.empty());
  }
  if (seconds > 365 * 86400.0) return fail(EINVAL, "'{}' is too long; times end at 365d", printable(text));
  return seconds;
}

std::string format_span(double seconds) {
  if (seconds >= 99.95) return format_duration(seconds);
  if (seconds >= 0.9995 || seconds <= 0) return fmt::format("{:.3g} s", std::max(0.0, seconds));
  return seconds >= 0.9995e-3 ? fmt::format("{:.3g} ms", 1e3 * seconds)
                              : fmt::format("{:.3g} µs", 1e6 * seconds);
}

std::string format_duration(double seconds) {
  const auto whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 100) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  if (whole < 172'800) return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
  return fmt::format("{} days", whole / 86400);
}

double seconds_now() { return static_cast<double>(file_time_now()) / 1e9; }

std::string format_moment(double seconds) {
  const auto whole = static_cast<time_t>(std::clamp(seconds, 0.0, 1e11));
  tm local{};
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), "%F %T %Z", ::localtime_r(&whole, &local));
  const double age = seconds_now() - seconds;
  return age < -1 ? fmt::format("{} (in {})", text.data(), format_duration(-age))
                  : fmt::format("{} ({} ago)", text.data(), format_duration(age));
}

}  // namespace cistern::daemon
