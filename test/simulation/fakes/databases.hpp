#pragma once

namespace cistern::simulation {

// For all that are opened from now on. On a disk, those of a node take ten descriptors.
// Each call begins another file system in memory, since each of its calls takes longer with more files.
void keep_databases_in_memory();

}  // namespace cistern::simulation
