#include "fs/checkpoint/period.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

namespace cistern::fs {
namespace {

// A window that is no whole number of periods has its peak between two of its own frequencies.
constexpr size_t kPadding = 4;
constexpr double kMinPeriods = 3;
constexpr double kShortestPeriod = 6;
// FTIO's 3 and 0.8 would miss four short bursts, and a frequency that is weaker than its harmonic.
constexpr double kMinScore = 1.5;
constexpr double kMinShareOfBest = 0.5;
constexpr size_t kMaxCandidates = 12;
// Of the period. Bursts that come this much early or late still match.
constexpr double kBlur = 0.12;
constexpr double kMinConfidence = 0.6;

class Spectrum {
 public:
  explicit Spectrum(std::span<const double> samples)
      : samples_(static_cast<double>(samples.size())), padded_(kPadding * std::bit_ceil(samples.size())) {
    const double mean = std::reduce(samples.begin(), samples.end()) / samples_;
    std::vector<double> signal(padded_);
    std::ranges::transform(samples, signal.begin(), [&](double sample) { return sample - mean; });
    std::vector<std::complex<double>> amplitudes;
    Eigen::FFT<double> transform;
    transform.SetFlag(Eigen::FFT<double>::HalfSpectrum);
    transform.fwd(amplitudes, signal);
    for (const auto amplitude : amplitudes) power_.push_back(std::norm(amplitude));
  }

  // The periods of the peaks that stand out, the longest first.
  [[nodiscard]] std::vector<double> candidates() const {
    const auto count = static_cast<double>(power_.size());
    const double mean = std::reduce(power_.begin(), power_.end()) / count;
    const double deviation = std::sqrt(
        std::inner_product(power_.begin(), power_.end(), power_.begin(), 0.0) / count - mean * mean);
    const double least = std::max(kMinScore * deviation, kMinShareOfBest * (std::ranges::max(power_) - mean));
    std::vector<double> periods;
    for (size_t index = 1; index + 1 < power_.size() && periods.size() < kMaxCandidates; ++index) {
      const double before = power_[index - 1];
      const double peak = power_[index];
      const double after = power_[index + 1];
      if (peak - mean < least || peak <= before || peak < after) continue;
      // The top of the parabola through the three.
      const double frequency =
          static_cast<double>(index) + (before - after) / (2 * (before - 2 * peak + after));
      const double period = static_cast<double>(padded_) / frequency;
      if (period >= kShortestPeriod && period * kMinPeriods <= samples_) periods.push_back(period);
    }
    return periods;
  }

  // The autocorrelation of the blurred signal, which is the cosine transform of its power.
  [[nodiscard]] double likeness_after(double lag) const {
    double shifted = 0;
    double unshifted = 0;
    for (size_t index = 1; index < power_.size(); ++index) {
      const double phase =
          2 * std::numbers::pi * static_cast<double>(index) * lag / static_cast<double>(padded_);
      if (phase * kBlur > 4) break;
      const double power = power_[index] * std::exp(-std::pow(phase * kBlur, 2));
      shifted += power * std::cos(phase);
      unshifted += power;
    }
    // The shifted signal overlaps the other only in part.
    return std::min(1.0, shifted / unshifted * samples_ / (samples_ - lag));
  }

 private:
  double samples_;
  size_t padded_;
  std::vector<double> power_;
};

}  // namespace

std::optional<Periodicity> find_period(std::span<const double> samples) {
  const Spectrum spectrum(samples);
  std::optional<Periodicity> best;
  for (const double period : spectrum.candidates()) {
    const double confidence = spectrum.likeness_after(period);
    if (confidence >= (best ? best->confidence : kMinConfidence)) best = {period, confidence};
  }
  return best;
}

}  // namespace cistern::fs
