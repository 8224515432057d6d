#pragma once

#include "meta/model/entry.hpp"

namespace cistern::meta {

enum class Difference { kNone, kAttributes, kReplaced };

// Compares what the backing store has under a name, or has removed there, with the row that it had before,
// and gives it the id and generation with which it takes that row's place.
Difference succeed(const Entry& row, Entry& found);

}  // namespace cistern::meta
