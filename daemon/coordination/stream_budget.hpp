#pragma once

#include <span>
#include <vector>

#include "daemon/coordination/drain_request.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

constexpr uint64_t kMaxStreamBudget = 4096;

// From the text of the file `streams`.
Result<uint64_t> parse_stream_budget(std::string text);

// The streams of each job, of which each gets one at least. If all have a curve, they are those with the
// highest speed in all, as a multiple-choice knapsack problem (MCKP). What is left is handed out one by one,
// up to what each would use by itself (TA).
std::vector<uint64_t> divide_streams(std::span<const DrainRequest> jobs, uint64_t budget);

}  // namespace cistern::daemon
