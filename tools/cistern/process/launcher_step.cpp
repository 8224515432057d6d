#include "tools/cistern/process/launcher_step.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "daemon/status/progress.hpp"
#include "daemon/text/words.hpp"

namespace cistern::cli {
namespace {

// The job's own settings for its steps, which srun would apply to this one.
constexpr std::array kStepSettings{"SLURM_NTASKS",
                                   "SLURM_NPROCS",
                                   "SLURM_NTASKS_PER_NODE",
                                   "SLURM_NTASKS_PER_CORE",
                                   "SLURM_NTASKS_PER_SOCKET",
                                   "SLURM_NTASKS_PER_GPU",
                                   "SLURM_CPUS_PER_TASK",
                                   "SRUN_CPUS_PER_TASK",
                                   "SLURM_CPUS_PER_GPU",
                                   "SLURM_GPUS_PER_TASK",
                                   "SLURM_TRES_PER_TASK",
                                   "SLURM_DISTRIBUTION",
                                   "SLURM_EXACT",
                                   "SLURM_EXCLUSIVE",
                                   "SLURM_LABELIO",
                                   "SLURM_STDOUTMODE",
                                   "SLURM_STDERRMODE",
                                   "SRUN_OUTPUT",
                                   "SRUN_ERROR"};

[[noreturn]] void become_launcher(const std::string& launcher, const Words& arguments) {
  for (const char* setting : kStepSettings) ::unsetenv(setting);
  ::setenv(kStepVariable, "1", 1);
  Words words{"/bin/sh", "-c", fmt::format(R"(exec {} "$@")", launcher), "cistern", own_program()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  ::execv(words.front().c_str(), to_arguments(words).data());
  ::_exit(kFailed);
}

// srun keeps a child that has the step killed at once if srun dies, as it does when the batch script ends.
// Without that child, the daemons get SIGTERM and Slurm's usual time to drain.
void dismiss_shepherd(pid_t launch) {
  const auto name_of = [](pid_t process) {
    std::string name;
    std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
    return name;
  };
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launch));
  for (pid_t child = 0; children >> child;) {
    if (name_of(launch) == "srun" && name_of(child) == "srun") ::kill(child, SIGKILL);
  }
}

// What the daemons and their launcher have printed so far.
struct Printed {
  std::optional<std::string> launcher;
  size_t nodes = 0;
  size_t mounted = 0;
  Words remarks;
  std::optional<Outcome> failure;
  Words other_lines;
};

Printed read_printed(const std::string& path) {
  Printed printed;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text) && !file.eof();) {
    // A launcher may put a label in front.
    const Json line = Json::parse(text.substr(std::min(text.find('{'), text.size())), nullptr, false);
    const auto outcome = to_outcome(line);
    if (!printed.launcher && line.is_object()) {
      printed.launcher = line.value("launcher", "");
    } else if (!outcome) {
      if (printed.other_lines.size() < 5) printed.other_lines.push_back(printable(text));
    } else if (outcome->status == kDone) {
      printed.nodes = line.value("nodes", 1);
      ++printed.mounted;
      if (!outcome->message.empty()) printed.remarks.push_back(outcome->message);
    } else if (!printed.failure) {
      printed.failure = {outcome->status, fmt::format("on {}: {}", line.value("host", ""), outcome->message)};
    }
  }
  return printed;
}

}  // namespace

Result<LauncherStep> LauncherStep::of(const std::string& mount_point) {
  std::filesystem::path resolved = resolve_mount_point(mount_point);
  LET(const ControlEndpoint endpoint, ControlEndpoint::of(resolved));
  return LauncherStep(std::move(resolved), endpoint.file("step"));
}

Result<std::string> LauncherStep::choose_launcher(const std::string& given) {
  if (!given.empty()) return given;
  const Launch launch = read_launch().value_or(Launch());
  if (launch.slurm_job && to_number(variable("SLURM_HET_SIZE").value_or("1")) > 1) {
    return fail(
        EINVAL,
        "in a heterogeneous job this would mount on the first component alone; put `cistern run` after an "
        "srun of all components, or give such an srun as --launcher");
  }
  if (launch.slurm_job) {
    return fmt::format(
        "srun --job-name=cistern --nodes={0} --ntasks={0} --ntasks-per-node=1 --overlap --whole --mem=0 "
        "--cpu-bind=none --mpi=none --export=ALL --input=none --no-kill --kill-on-bad-exit=0 --wait=0 "
        "--quiet",
        launch.allocated_nodes);
  }
  if (launch.allocated_nodes == 1) return "";
  return fail(EINVAL,
              "this job has {} nodes and no srun; say how to reach them, as in --launcher 'mpirun --map-by "
              "ppr:1:node'",
              launch.allocated_nodes);
}

Outcome LauncherStep::start(const std::string& launcher, const Words& arguments) {
  pid_t launch = 0;
  {
    const UniqueFd output(::open(output_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    const std::string first_line =
        to_line({{"launcher", launcher}, {"command", key_of(fmt::format("{}", fmt::join(arguments, "\n")))}});
    const bool is_started = ::flock(output.get(), LOCK_EX | LOCK_NB) != 0;
    if (std::string line;
        is_started && std::getline(std::ifstream(output_), line) && line + '\n' == first_line)
      return {kDone, printable(mount_point_.native()) + " is mounted already, by the same command"};
    if (is_started)
      return {kFailed,
              fmt::format(
                  "{0} has been started already; end that with `cistern stop`, or choose another MOUNTPOINT",
                  printable(mount_point_.native()))};
    const bool is_noted = ::ftruncate(output.get(), 0) == 0 && output.write_at(first_line, 0);
    launch = is_noted ? ::fork() : -1;
    if (launch < 0) return {kFailed, fail_errno("can't start the launcher").error().text()};
    if (launch == 0) {
      detach(output.get(), {STDOUT_FILENO, STDERR_FILENO});
      become_launcher(launcher, arguments);
    }
  }
  const Outcome outcome = await_mounts(launch, launcher);
  if (outcome.status == kDone) dismiss_shepherd(launch);
  if (outcome.status != kDone) ::unlink(output_.c_str());
  return outcome;
}

Outcome LauncherStep::await_mounts(pid_t launch, const std::string& launcher) const {
  ProgressBar bar;
  for (int round = 0;; ++round) {
    const bool has_ended = ::waitpid(launch, nullptr, WNOHANG) != 0;
    const Printed printed = read_printed(output_);
    if (printed.failure && !has_ended) {
      // The others would wait for that node, or stay mounted without it.
      ::kill(launch, SIGTERM);
      await_child(launch);
    }
    if (printed.failure) return *printed.failure;
    if (has_ended)
      return {kFailed, fmt::format("the launcher has ended without mounting: {}; it was `{}`",
                                   fmt::join(printed.other_lines, "; "), launcher)};
    if (printed.mounted > 0 && printed.mounted >= printed.nodes)
      return {kDone, fmt::format("{}", fmt::join(printed.remarks, "\n"))};
    if (round > 50) bar.show_waiting();
    std::this_thread::sleep_for(20ms);
  }
}

std::optional<std::string> LauncherStep::launcher() const { return read_printed(output_).launcher; }

Outcome LauncherStep::stop(const std::string& launcher) const {
  const pid_t launch = ::fork();
  if (launch < 0) return {kFailed, fail_errno("can't start the launcher").error().text()};
  if (launch == 0) {
    // It may be in the mount, and keep that busy.
    std::ignore = ::chdir("/");
    become_launcher(launcher, {"unmount", mount_point_});
  }
  // Each node has said what is wrong there.
  if (const int status = await_child(launch); status != kDone)
    return {status == kDataRemains ? kDataRemains : kFailed,
            "only the nodes named above are still mounted; mend that, and run `cistern stop` again before "
            "any further step"};
  const UniqueFd output(::open(output_.c_str(), O_RDONLY | O_CLOEXEC));
  while (output && ::flock(output.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  ::unlink(output_.c_str());
  return {};
}

}  // namespace cistern::cli
