#pragma once

#include "tools/cistern/bench/shape.hpp"
#include "tools/cistern/bench/workspace.hpp"

namespace cistern::cli::bench {

// Threads read the files in shuffled order for an accelerator that only sleeps. Returns the share of the time
// after its first step in which that did not wait.
Result<double> train_one_epoch(const Shape& shape, Paths files);

}  // namespace cistern::cli::bench
