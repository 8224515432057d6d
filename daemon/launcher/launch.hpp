#pragma once

#include <optional>
#include <set>

#include "daemon/launcher/launchers.hpp"
#include "transport/base/error.hpp"

namespace cistern::daemon {

// What the scheduler and the launcher that started this process say about it.
struct Launch {
  // The scheduler's job: the variable that names it in all its processes, as NAME=VALUE. Empty outside any.
  std::string allocation;
  // The same for all that is restarted on these nodes: the allocation, or else torchrun's run.
  std::string stay;
  // A job name for it, and for the group of tasks that this process is one of. Both lack `restart`.
  std::string allocation_name;
  std::string step_name;
  // Whether `step_name` is this launch's alone.
  bool has_id = true;
  uint64_t restart = 0;
  // Of the allocation, if that is known.
  uint32_t allocated_nodes = 1;
  // In seconds since 1970.
  std::optional<double> ends_at;
  std::optional<uint64_t> slurm_job;
  // The switches that this node is behind, if the scheduler says.
  std::string switches;

  // Of the group of tasks.
  uint32_t nodes = 1;
  uint32_t rank = 0;
  uint32_t tasks_here = 1;
  // This task's number among those.
  uint32_t local_rank = 0;
  // The launcher numbers no nodes, and `rank` says nothing. If it does not count them either, it gives
  // `tasks_in_all`, and `nodes` is only the least that there are.
  bool needs_roll_call = false;
  std::optional<uint32_t> tasks_in_all;
  // Why `nodes` can't be told, with the options to give. Empty if it can.
  std::string doubt;
  // A variable with more ranks than a group of one node has. It may have been meant for the next launcher.
  std::optional<std::string> sign_of_other_nodes;
  // Whether a launcher has started it, which may have bound it to some of the step's CPUs. Those, if they are
  // known.
  bool is_task = false;
  std::set<unsigned> step_cpus;
};

// Of several launchers, the innermost counts. A job's script is no task, and so is a job of one node.
Result<Launch> read_launch(const Environment& environment, const Ancestry& ancestry, std::string_view host);
// Of this process.
Result<Launch> read_launch();

std::string host_name();

// "0-3,8"
Result<std::set<unsigned>> parse_cpus(std::string_view list);

}  // namespace cistern::daemon
