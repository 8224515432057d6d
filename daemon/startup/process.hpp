#pragma once

#include "daemon/cache/cache_directory.hpp"
#include "daemon/options/options.hpp"
#include "transport/base/tuning.hpp"

// What a daemon sets up for its whole process.
namespace cistern::daemon {

// Before any thread starts, so that all of them inherit the mask. The signals that stop or warn it are read
// from the result.
UniqueFd take_over_signals();

// As --cpus says; or else from those of the task that started it to all of the step. Before any thread
// starts.
Result<> choose_cpus(const MountOptions& options);

// As --workers says; or else by the CPUs that it may use, and the fastest link.
Tuning choose_tuning(const MountOptions& options);
// Its log, umask, working directory and limits. One that `resumes` keeps its predecessor's last words.
void settle_process(const MountOptions& options, const CacheDirectory& cache, bool resumes = false);

// Of open files and locked memory, as far as it may.
void raise_limits();
// Fails if too few files may be open for the daemon to work.
Result<> check_descriptor_limit();

// The allocator keeps what has been freed until it is asked.
void return_free_memory();

// Empties the file that libraries print to whenever it has grown large.
void bound_crash_log(const CacheDirectory& cache);

}  // namespace cistern::daemon
