#pragma once

#include "tools/cistern/client/daemon_process.hpp"

namespace cistern::cli {

// Turns `--in-place A --in-place B` into a run that covers A, whose command is a run that covers B.
// `own` are the words between `run` and `--`.
Result<> nest_places(Words& own, Words& command);

}  // namespace cistern::cli
