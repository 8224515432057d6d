#pragma once

#include <functional>
#include <optional>
#include <set>

#include "transport/runtime/error.hpp"

namespace cistern {

// What the scheduler and the launcher that started this process say about it.
struct Launch {
  // The scheduler's job: the variable that names it in all its processes, as NAME=VALUE. Empty outside any.
  std::string allocation;
  // A job name for it, and for the group of tasks that this process is one of. Both lack `restart`.
  std::string allocation_name;
  std::string step_name;
  uint64_t restart = 0;
  // Of the allocation, if that is known.
  uint32_t allocated_nodes = 1;
  // In seconds since 1970.
  std::optional<double> ends_at;
  std::optional<uint64_t> slurm_job;

  // Of the group of tasks.
  uint32_t nodes = 1;
  uint32_t rank = 0;
  uint32_t tasks_here = 1;
  // Given instead of `nodes` and `rank` by a launcher that numbers no nodes, if some tasks are elsewhere.
  std::optional<uint32_t> tasks_in_all;
  // Whether a launcher has started it, which may have bound it to some of the step's CPUs. Those, if they are
  // known.
  bool is_task = false;
  std::set<unsigned> step_cpus;
};

using Environment = std::function<std::optional<std::string>(const char*)>;

// Of several launchers, the innermost counts: torchrun, then Open MPI, then the scheduler's own. A job's
// script is no task, and so is a job of one node.
Result<Launch> read_launch(const Environment& environment, std::string_view host);

std::string host_name();

// "0-3,8"
Result<std::set<unsigned>> parse_cpus(std::string_view list);

}  // namespace cistern
