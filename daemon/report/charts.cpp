#include "daemon/report/charts.hpp"

#include <algorithm>
#include <cmath>

#include "daemon/report/html.hpp"
#include "daemon/report/timeline.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace {

constexpr double kLeft = 100;
constexpr double kRight = 930;
constexpr double kTop = 10;
constexpr double kLane = 32;

class Drawing {
 public:
  // `bottom` is where the axis lies.
  Drawing(std::string_view title, double bottom)
      : bottom_(bottom),
        text_(fmt::format(R"(<svg viewBox="0 0 960 {:.0f}" role="img" aria-label="{}">)", bottom + 26,
                          title)) {}

  // Never too thin to see.
  void box(std::string_view kind, double left, double right, double top, double bottom,
           std::string_view hint) {
    text_ += fmt::format(
        R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}</title></rect>)",
        kind, left, top, std::max(2.0, right - left), bottom - top, escape_html(hint));
  }

  void label_left(double height, std::string_view label) { write("end", kLeft - 8, height + 4, label); }

  void rule_across(double height, std::string_view label) {
    text_ += fmt::format(R"(<path class="rule" d="M{} {:.1f}H{}"/>)", kLeft, height, kRight);
    label_left(height, label);
  }

  void rule_down(double place, std::string_view label) {
    text_ += fmt::format(R"(<path class="rule" d="M{:.1f} {}V{:.1f}"/>)", place, kTop, bottom_ + 4);
    write("middle", place, bottom_ + 18, label);
  }

  [[nodiscard]] std::string finish() const { return text_ + "</svg>"; }

 private:
  void write(std::string_view anchor, double place, double height, std::string_view label) {
    text_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", place, height, anchor,
                         escape_html(label));
  }

  double bottom_;
  std::string text_;
};

// The job's time, from left to right.
class TimeAxis {
 public:
  explicit TimeAxis(const JobSummary& summary) : began_(summary.began_at), length_(summary.as_of - began_) {}

  [[nodiscard]] double place(double moment) const {
    return std::lerp(kLeft, kRight, std::clamp((moment - began_) / length_, 0.0, 1.0));
  }

  void draw(Drawing& drawing) const {
    constexpr std::array kSteps{1,    2,    5,    10,     30,     60,     120,     300,    600,
                                1800, 3600, 7200, 21'600, 43'200, 86'400, 172'800, 604'800};
    const auto* const fitting = std::ranges::find_if(kSteps, [&](int step) { return length_ / step <= 10; });
    const int step = fitting == kSteps.end() ? 8 * kSteps.back() : *fitting;
    const auto [unit, name] = step < 60       ? std::pair(1, "s")
                              : step < 3600   ? std::pair(60, "min")
                              : step < 86'400 ? std::pair(3600, "h")
                                              : std::pair(86'400, "d");
    for (int64_t second = 0; second <= static_cast<int64_t>(length_); second += step)
      drawing.rule_down(place(began_ + static_cast<double>(second)),
                        fmt::format("{} {}", second / unit, name));
  }

 private:
  double began_;
  double length_;
};

}  // namespace

std::string chart_of_reads(const JobSummary& summary) {
  constexpr double kBottom = 190;
  const ReadsOverTime& reads = summary.reads;
  const double step = reads.step_seconds;
  const auto rate = [&](size_t source, size_t index) {
    return static_cast<double>(reads.at(source).at(index)) / step;
  };
  const size_t steps = reads.local.size();
  double most = 4;
  for (size_t index = 0; index < steps; ++index)
    most = std::max(most, rate(0, index) + rate(1, index) + rate(2, index));
  const double grade = std::exp2(std::ceil(std::log2(most / 5)));
  const auto grades = static_cast<int>(std::ceil(most / grade));
  const auto height = [&](double value) { return std::lerp(kBottom, kTop, value / (grade * grades)); };
  const auto in_words = [](double value) { return format_size(static_cast<uint64_t>(value)) + "/s"; };

  Drawing drawing("Bytes read a second, by source", kBottom);
  const TimeAxis axis(summary);
  axis.draw(drawing);
  for (int line = 0; line <= grades; ++line)
    drawing.rule_across(height(line * grade), in_words(line * grade));
  for (size_t index = 0; index < steps; ++index) {
    const double from = summary.began_at + step * static_cast<double>(index);
    double below = 0;
    for (size_t source = kSources.size(); source-- > 0; below += rate(source, index)) {
      if (rate(source, index) == 0) continue;
      drawing.box(kSources.at(source), axis.place(from), axis.place(from + step) - 1,
                  height(below + rate(source, index)), height(below),
                  fmt::format("{}: {}", kSourceNames.at(source), in_words(rate(source, index))));
    }
  }
  return drawing.finish();
}

std::string chart_of_latency(const JobSummary& summary) {
  constexpr std::array kDecades{"1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s"};
  const auto place = [&](double seconds) {
    return std::lerp(kLeft, kRight, std::clamp((std::log10(seconds) + 6) / (kDecades.size() - 1), 0.0, 1.0));
  };
  Drawing drawing("The time of a read, by source", kTop + kLane * kSources.size());
  for (size_t decade = 0; decade < kDecades.size(); ++decade)
    drawing.rule_down(place(1e-6 * std::pow(10, decade)), kDecades.at(decade));
  for (size_t source = 0; source < kSources.size(); ++source) {
    const double middle = kTop + kLane * (static_cast<double>(source) + 0.5);
    drawing.label_left(middle, kSourceNames.at(source));
    const auto& times = summary.latency.at(source);
    if (!times) continue;
    const auto span = [&](const char* kind, double from, double to, double reach, const char* hint) {
      drawing.box(kind, place(from), place(to), middle - reach, middle + reach, hint);
    };
    span(kSources.at(source), times->p01_seconds, times->p99_seconds, 1, "98% of the reads");
    span(kSources.at(source), times->p25_seconds, times->p75_seconds, 8, "half of the reads");
    span("ink", times->median_seconds, times->median_seconds, 11, "the median");
  }
  return drawing.finish();
}

std::string chart_of_checkpoints(const JobSummary& summary) {
  Drawing drawing("Checkpoints and their drains", kTop + 2 * kLane);
  const TimeAxis axis(summary);
  axis.draw(drawing);
  drawing.label_left(kTop + kLane / 2, "written");
  drawing.label_left(kTop + 3 * kLane / 2, "drained");
  for (const CheckpointStatus& item : summary.checkpoints.latest) {
    const double began = item.began_at;
    const double closed = began + item.stall_seconds;
    const std::string& name = item.name;
    drawing.box("local", axis.place(began), axis.place(closed), kTop + 5, kTop + kLane - 5, name);
    const auto& drain = item.drain_seconds;
    if (!drain && item.uploaded) continue;
    const double end = !drain ? summary.as_of : closed + *drain;
    drawing.box(item.late ? "late" : "backing", axis.place(closed), axis.place(end), kTop + kLane + 5,
                kTop + 2 * kLane - 5, name);
  }
  return drawing.finish();
}

}  // namespace cistern::daemon
