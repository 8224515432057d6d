#include "daemon/status/progress.hpp"

#include <sys/ioctl.h>

#include <algorithm>

#include "daemon/options/options.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace {

constexpr size_t kBarWidth = 20;

}  // namespace

void ProgressBar::wipe() {
  if (std::exchange(drawn_, false)) fmt::print(stderr, "\r\033[K");
}

void ProgressBar::draw(std::string_view label, std::optional<double> fraction, const std::string& detail) {
  winsize terminal{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0) return;
  const std::string filled(static_cast<size_t>(std::clamp(fraction.value_or(0), 0.0, 1.0) * kBarWidth), '#');
  const std::string bar = fraction ? fmt::format(" [{:-<{}}]", filled, kBarWidth) : "";
  // A line that wraps can't be wiped.
  fmt::print(
      stderr, "\r{}\033[K",
      fmt::format("{}{} {}", label, bar, detail).substr(0, terminal.ws_col > 0 ? terminal.ws_col - 1 : 200));
  drawn_ = true;
}

void ProgressBar::show(const Json& line) {
  const Json progress = line.value("progress", Json::object());

  if (line.contains("alert")) {
    wipe();
    complain(line.value("alert", ""));
  } else if (progress.contains("drain")) {
    show_drain(progress.at("drain").get<JobDrain>());
  } else if (progress.contains("warm")) {
    show_warm(progress.at("warm"));
  } else if (progress.contains("arrived")) {
    const int arrived = progress.value("arrived", 0);
    const int nodes = progress.value("nodes", 1);
    draw("meeting", 1.0 * arrived / nodes,
         fmt::format("{} of {} nodes, giving up in {}", arrived, nodes,
                     format_duration(progress.value("patience", 0.0) - seconds_waited())));
  }
}

void ProgressBar::show_waiting() {
  draw("waiting", std::nullopt, "for " + format_duration(seconds_waited()));
}

void ProgressBar::show_drain(const JobDrain& drain) {
  const std::string error = drain.error.value_or("");
  if (!error.empty() && error != std::exchange(last_error_, error)) {
    wipe();
    complain("still trying: " + error);
  }
  const uint64_t left = drain.bytes_to_upload;
  most_bytes_ = std::max(most_bytes_, left);
  draw("draining", most_bytes_ == 0 ? 1 : 1 - static_cast<double>(left) / static_cast<double>(most_bytes_),
       left > 0 ? format_size(left) + describe_pace(drain)
                : fmt::format("{} changes to publish", drain.pending_records));
}

void ProgressBar::show_warm(const Json& tally) {
  const auto bytes = [&](const char* key) { return tally.value(key, uint64_t{0}); };
  const uint64_t done = bytes("loaded_bytes") + bytes("present_bytes") + bytes("unfitting_bytes");
  const double rate = static_cast<double>(bytes("loaded_bytes")) / seconds_waited();
  const std::string pace =
      fmt::format("{} at {}/s", format_size(done), format_size(static_cast<uint64_t>(rate)));
  const auto wanted = static_cast<double>(bytes("wanted_bytes"));
  if (!tally.value("has_found_all", false) || rate == 0)
    return draw("warming", std::nullopt, fmt::format("{}; {} files found so far", pace, bytes("files")));
  draw("warming", static_cast<double>(done) / wanted,
       fmt::format("{}, about {} left", pace, format_duration((wanted - static_cast<double>(done)) / rate)));
}

std::string describe_pace(const JobDrain& drain) {
  if (!drain.seconds_left) return "";
  return fmt::format(" at {}/s, about {} left", format_size(drain.bytes_per_second.value_or(0)),
                     format_duration(*drain.seconds_left));
}

}  // namespace cistern::daemon
