#pragma once

#include "tools/cistern/bench/timings.hpp"
#include "tools/cistern/bench/workspace.hpp"

// How long whole files take, from `open` to `close`, one at a time.
namespace cistern::cli::bench {

// An experiment ends with whichever comes first.
struct Limits {
  uint64_t repeats;
  double seconds;
};

// In shuffled order, each once before any is read again.
Result<Timings> time_reads(Paths files, Limits limits);
// Each replaces the last but one, as a job rotates them.
Result<Timings> time_checkpoints(const Workspace& workspace, uint64_t bytes, bool sync, Limits limits);

}  // namespace cistern::cli::bench
