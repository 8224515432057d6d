#pragma once

#include "meta/journal/journal.hpp"

namespace cistern::meta {

// The rows from which another sequencer could drain the pending records, while no burst is being published.
// It leaves out the lines of logs, which are never uploaded beforehand and must hold nothing back.
Batch excerpt_for_drain(const Journal& journal);

}  // namespace cistern::meta
