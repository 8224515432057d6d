#pragma once

#include <span>

#include "daemon/coordination/drain_request.hpp"

// Set-10 (Boito et al., "IO-Sets"): jobs whose periods have the same order of magnitude drain one at a time,
// in the order of their requests. Each job works out its own place from the same requests.
namespace cistern::daemon {

enum class Place { kFirst, kNext, kLater };

// One that has less than `handover` seconds to go is out of the way.
Place place_of(const DrainRequest& own, std::span<const DrainRequest> others, double handover);
// For how many seconds after its request a job may wait, and still be done in `allowed`. `speed` is that of
// its own earlier drains, or 0.
double longest_wait(double allowed, uint64_t bytes, double speed);
// Its set's share of the store, among the sets that have requests.
double share_by_priority(const DrainRequest& own, std::span<const DrainRequest> others);

}  // namespace cistern::daemon
