#pragma once

#include "fs/drain/plan/loss_report.hpp"

namespace cistern::fs {

// For a job that has been killed: counts as lost each file in a new directory that was never closed, and each
// in its last checkpoint whose writer was killed. The drain must stop before their checkpoints.
void add_unfinished(LossReport& losses, const Records& records, const Epoch& epoch);

}  // namespace cistern::fs
