#pragma once

namespace cistern::simulation {

// For all that are opened from now on. On a disk, those of a node take ten descriptors.
void keep_databases_in_memory();

}  // namespace cistern::simulation
