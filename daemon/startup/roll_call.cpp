#include "daemon/startup/roll_call.hpp"

#include <thread>

#include "meta/cluster/job_directory.hpp"
#include "transport/base/backoff.hpp"

namespace cistern::daemon {

Result<> take_roll_call(MountOptions& options, const std::filesystem::path& job_directory) {
  const Launch& launch = options.launch;
  if (!launch.needs_roll_call) return {};
  LET(JobDirectory directory, JobDirectory::open(job_directory));
  const uint64_t own = stable_hash({}, host_name());
  if (!launch.has_id) TRY(directory.forget_old_answers(own, options.meet_timeout()));
  const uint32_t all = launch.tasks_in_all.value_or(options.nodes);
  const Instant deadline = Clock::now() + options.meet_timeout();
  for (Backoff backoff(10ms, 500ms);;) {
    LET(const auto hosts, directory.answer_roll_call(own, launch.tasks_here));
    uint64_t answered = 0;
    for (const auto& [host, tasks] : hosts) answered += launch.tasks_in_all ? tasks : 1;
    options.nodes = hosts.size();
    options.rank = std::distance(hosts.begin(), hosts.find(own));
    if (answered == all && hosts.contains(own)) break;
    if (Clock::now() > deadline) {
      directory.remove_if_unused();
      return fail(
          ETIMEDOUT,
          "the launcher has started {} {}, but {} have answered in {}; start Cistern in every task, give "
          "simultaneous launches a --job each, or give --nodes and --rank",
          all, launch.tasks_in_all ? "tasks" : "nodes", answered, printable(job_directory.native()));
    }
    std::this_thread::sleep_for(backoff.next());
  }
  if (options.nodes > kMaxNodes) return fail(EINVAL, "a job may have at most {} nodes", kMaxNodes);
  if (options.copies_wanted() > options.nodes)
    return fail(EINVAL, "--copies: give a number from 1 to that of the nodes, which is {}", options.nodes);
  return {};
}

}  // namespace cistern::daemon
