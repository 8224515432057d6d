#pragma once

#include <optional>
#include <span>

#include "fs/layer.hpp"

namespace cistern::fs {

struct Periodicity {
  // In samples.
  double period = 0;
  // From 0 to 1: how like itself the signal is one period later.
  double confidence = 0;
};

// As in FTIO, the candidates are the power spectrum's outliers. Short bursts have harmonics as strong as
// their own frequency, so the autocorrelation chooses among them. The signal must hold three periods or more.
std::optional<Periodicity> find_period(std::span<const double> samples);

}  // namespace cistern::fs
