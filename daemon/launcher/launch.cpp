#include "daemon/launcher/launch.hpp"

#include <sched.h>
#include <unistd.h>

#include <climits>
#include <fstream>

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

std::string short_name(std::string_view host) {
  std::string name(host.substr(0, host.find('.')));
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

// "2(x3),1": three nodes with two tasks, then one with one.
uint32_t tasks_on_node(std::string_view counts, uint64_t node) {
  for (const std::string& run : split(counts, ",")) {
    const auto numbers = split(run, "(x)");
    const uint64_t repeats = numbers.size() > 1 ? to_number(numbers[1]).value_or(1) : 1;
    if (node < repeats && !numbers.empty()) return to_number(numbers[0]).value_or(1);
    node -= repeats;
  }
  return 1;
}

// "0x0F,0xF0"
std::set<unsigned> cpus_of_masks(std::string_view masks) {
  std::set<unsigned> cpus;
  for (const std::string& mask : split(masks, ",")) {
    unsigned first = 0;
    for (auto digit = mask.rbegin(); digit != mask.rend() && std::isxdigit(*digit) != 0;
         ++digit, first += 4) {
      const auto bits = std::stoul(std::string(1, *digit), nullptr, 16);
      for (unsigned bit = 0; bit < 4; ++bit) {
        if ((bits >> bit & 1U) != 0) cpus.insert(first + bit);
      }
    }
  }
  return cpus;
}

class LaunchReader {
 public:
  LaunchReader(const Environment& environment, std::string_view host) : get_(environment), host_(host) {}

  // Without a launcher, for a job's script.
  Result<Launch> read(std::optional<Launcher> launcher) {
    TRY(get_("SLURM_JOB_ID") ? slurm_job()
        : get_("PBS_JOBID")  ? pbs_job()
        : get_("LSB_JOBID")  ? lsf_job()
                             : Result<>{});
    std::ranges::replace(launch_.allocation_name, '/', '_');
    launch_.step_name = launch_.allocation_name;
    launch_.stay = launch_.allocation;
    launch_.is_task = launcher.has_value();
    if (launcher) TRY(task_of(*launcher));
    if (launch_.rank >= launch_.nodes && launch_.doubt.empty()) {
      return fail(EINVAL, "the launcher's variables make this node number {} of {}; give --nodes and --rank",
                  launch_.rank, launch_.nodes);
    }
    return launch_;
  }

 private:
  Result<> task_of(Launcher launcher) {
    switch (launcher) {
      case Launcher::kTorchrun:
        return torchrun_task();
      case Launcher::kOpenMpi:
        return open_mpi_task();
      case Launcher::kHydra:
        return hydra_task();
      case Launcher::kFlux:
        return flux_task();
      case Launcher::kSrun:
        return slurm_task();
      case Launcher::kPals:
        return pals_task();
      case Launcher::kKubernetes:
        return indexed_pod();
      default:
        return listed_task();
    }
  }

  [[nodiscard]] std::string text(const char* name) const { return get_(name).value_or(""); }

  [[nodiscard]] Result<uint32_t> number(const char* name, std::optional<uint32_t> fallback = {}) const {
    if (fallback && !get_(name)) return *fallback;
    const auto found = to_number(text(name));
    if (found && *found <= UINT32_MAX) return static_cast<uint32_t>(*found);
    return fail(EINVAL, "the launcher's {} is '{}', and no number; give --nodes and --rank", name,
                printable(text(name)));
  }

  void allocate(const char* name, std::string_view scheduler) {
    launch_.allocation = fmt::format("{}={}", name, text(name));
    launch_.allocation_name = fmt::format("{}-{}", scheduler, text(name));
  }

  void name_step(std::string_view launcher, std::string_view identity) {
    launch_.step_name +=
        fmt::format("{}{}-{}", launch_.step_name.empty() ? "" : ".", launcher, key_of(identity).substr(0, 8));
  }

  void name_step_after(std::string_view launcher, const char* id) {
    launch_.has_id = get_(id).has_value();
    if (launch_.has_id) name_step(launcher, text(id));
  }

  void add_host(std::string_view host) {
    if (std::ranges::count(hosts_, short_name(host)) == 0) hosts_.push_back(short_name(host));
  }

  // Each element of an array has a job id of its own.
  Result<> slurm_job() {
    allocate("SLURM_JOB_ID", "slurm");
    LET(launch_.slurm_job, number("SLURM_JOB_ID"));
    LET(launch_.restart, number("SLURM_RESTART_COUNT", 0));
    // Its last part is the node.
    if (const std::string path = text("SLURM_TOPOLOGY_ADDR"); path.contains('.'))
      launch_.switches = path.substr(0, path.rfind('.'));
    LET(launch_.allocated_nodes, number("SLURM_JOB_NUM_NODES", 1));
    if (const auto end = to_number(text("SLURM_JOB_END_TIME")); end > 0) launch_.ends_at = *end;
    return {};
  }

  // The node file names a host once for each of its slots.
  Result<> pbs_job() {
    allocate("PBS_JOBID", "pbs");
    std::ifstream file(text("PBS_NODEFILE"));
    for (std::string host; file >> host;) add_host(host);
    LET(launch_.allocated_nodes,
        hosts_.empty() ? number("PBS_NUM_NODES", 1) : static_cast<uint32_t>(hosts_.size()));
    return {};
  }

  // The elements of an array share the job id. The hosts are "NAME SLOTS NAME SLOTS".
  Result<> lsf_job() {
    allocate("LSB_JOBID", "lsf");
    LET(const uint32_t index, number("LSB_JOBINDEX", 0));
    if (index > 0) launch_.allocation_name += fmt::format("_{}", index);
    launch_.restart = get_("LSB_RESTART") ? 1 : 0;
    const auto words = split(text("LSB_MCPU_HOSTS"), " \t");
    for (size_t word = 0; word < words.size(); word += 2) add_host(words[word]);
    launch_.allocated_nodes = std::max<size_t>(1, hosts_.size());
    return {};
  }

  // The node file may be on the first node alone.
  Result<> numbered_pbs_task() {
    if (!get_("PBS_NUM_NODES"))
      return fail(EINVAL, "PBS_NODEFILE can't be read on this node; give --nodes and --rank");
    launch_.nodes = launch_.allocated_nodes;
    LET(launch_.rank, number("PBS_NODENUM"));
    return {};
  }

  // Of pbsdsh or blaunch.
  Result<> listed_task() {
    if (hosts_.empty() && get_("PBS_JOBID")) return numbered_pbs_task();
    if (hosts_.size() < 2) return {};
    launch_.nodes = hosts_.size();
    launch_.rank = std::ranges::find(hosts_, short_name(host_)) - hosts_.begin();
    if (launch_.rank < launch_.nodes) return {};
    return fail(EINVAL,
                "this host, {}, is not on the scheduler's list under that name; give --nodes and --rank",
                printable(host_));
  }

  Result<> slurm_task() {
    LET(const uint32_t step, number("SLURM_STEP_ID", 0));
    launch_.step_name += fmt::format(".{}", step);
    LET(launch_.nodes, number("SLURM_STEP_NUM_NODES"));
    LET(launch_.rank, number("SLURM_NODEID"));
    LET(launch_.local_rank, number("SLURM_LOCALID", 0));
    launch_.tasks_here = tasks_on_node(text("SLURM_STEP_TASKS_PER_NODE"), launch_.rank);
    if (text("SLURM_CPU_BIND_TYPE").starts_with("mask_cpu"))
      launch_.step_cpus = cpus_of_masks(text("SLURM_CPU_BIND_LIST"));
    if (text("SLURM_CPU_BIND_TYPE").starts_with("map_cpu"))
      launch_.step_cpus = parse_cpus(text("SLURM_CPU_BIND_LIST")).value_or(std::set<unsigned>());
    return {};
  }

  // Its OMPI_COMM_WORLD_NODE_RANK counts the processes on a node, not the nodes.
  Result<> open_mpi_task() {
    name_step("mpi", text("PMIX_NAMESPACE") + text("OMPI_MCA_orte_precondition_transports"));
    return counted_task("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK");
  }

  // Of a launcher that counts only tasks.
  Result<> counted_task(const char* in_all, const char* here, const char* local_rank) {
    LET(const uint32_t all, number(in_all));
    LET(launch_.tasks_here, number(here));
    LET(launch_.local_rank, number(local_rank, 0));
    if (launch_.tasks_here >= all) return {};
    launch_.needs_roll_call = true;
    launch_.tasks_in_all = all;
    launch_.nodes = 2;
    return {};
  }

  // Of MPICH, Intel MPI and MVAPICH.
  Result<> hydra_task() {
    // Under Slurm, it starts its proxies as a step.
    launch_.has_id = launch_.slurm_job && get_("SLURM_STEP_NUM_NODES") && get_("SLURM_STEP_ID");
    if (launch_.has_id) launch_.step_name += "." + text("SLURM_STEP_ID");
    return counted_task("PMI_SIZE", "MPI_LOCALNRANKS", "MPI_LOCALRANKID");
  }

  Result<> flux_task() {
    name_step_after("flux", "FLUX_JOB_ID");
    LET(launch_.nodes, number("FLUX_JOB_NNODES"));
    LET(const uint32_t all, number("FLUX_JOB_SIZE", 1));
    LET(launch_.local_rank, number("FLUX_TASK_LOCAL_ID"));
    launch_.tasks_here = std::max(1U, all / std::max(1U, launch_.nodes));
    launch_.needs_roll_call = launch_.nodes > 1;
    return {};
  }

  // It numbers the nodes but does not count them, and gives the number of tasks only with its PMI.
  Result<> pals_task() {
    name_step_after("pals", "PALS_APID");
    if (get_("PMI_SIZE") && get_("PALS_LOCAL_SIZE"))
      return counted_task("PMI_SIZE", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID");
    LET(launch_.rank, number("PALS_NODEID"));
    LET(launch_.tasks_here, number("PALS_LOCAL_SIZE", 1));
    LET(launch_.local_rank, number("PALS_LOCAL_RANKID", 0));
    launch_.nodes = launch_.allocated_nodes;
    if (hosts_.empty() && launch_.nodes == 1)
      launch_.doubt =
          "PALS does not say how many nodes it has started; give --nodes, and each takes its --rank from "
          "PALS_NODEID";
    return {};
  }

  // Kubernetes gives only the index. A job's own variables for PyTorch often have the count.
  Result<> indexed_pod() {
    launch_.has_id = false;
    LET(launch_.rank, number("JOB_COMPLETION_INDEX"));
    for (const char* count : {"PET_NNODES", "NNODES"}) {
      if (!to_number(text(count))) continue;
      LET(launch_.nodes, number(count));
      return {};
    }
    launch_.doubt =
        "Kubernetes does not say how many pods this job has; give --nodes with its `completions`, and each "
        "takes "
        "its --rank from JOB_COMPLETION_INDEX; or give --nodes 1 if the pods share no files";
    return {};
  }

  Result<> torchrun_task() {
    LET(const uint32_t all, number("WORLD_SIZE"));
    LET(launch_.tasks_here, number("LOCAL_WORLD_SIZE"));
    LET(launch_.nodes, number("GROUP_WORLD_SIZE", all / std::max(1U, launch_.tasks_here)));
    LET(launch_.rank, number("GROUP_RANK"));
    LET(launch_.local_rank, number("LOCAL_RANK", 0));
    // The run's id is "none" unless it is given. Each node counts restarts for itself.
    const std::string own = launch_.nodes > 1 ? "" : host_ + " " + text("TORCHELASTIC_RESTART_COUNT");
    if (launch_.stay.empty()) launch_.stay = "TORCHELASTIC_RUN_ID=" + text("TORCHELASTIC_RUN_ID");
    name_step("torchrun", fmt::format("{} {} {} {}", text("TORCHELASTIC_RUN_ID"), text("MASTER_ADDR"),
                                      text("MASTER_PORT"), own));
    return {};
  }

  const Environment& get_;
  std::string host_;
  std::vector<std::string> hosts_;
  Launch launch_;
};

// The first variable of an unknown launcher that shows more ranks than this node has, with its value.
std::optional<std::string> find_foreign_ranks(const Environment& get, const Ancestry& ancestry,
                                              uint64_t here) {
  const auto count = [&](const char* name) { return to_number(get(name).value_or("")).value_or(0); };
  for (const char* local : {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE"})
    here = std::max(here, count(local));
  const std::array<std::pair<const char*, uint64_t>, 7> sizes{
      {{"WORLD_SIZE", get("RANK") ? count("WORLD_SIZE") : 0},
       {"PET_NNODES", count("PET_NNODES") * here},
       {"NNODES", get("NODE_RANK") ? count("NNODES") * here : 0},
       {"PMI_SIZE", count("PMI_SIZE")},
       {"PMI_RANK", count("PMI_RANK") + 1},
       {"PMIX_RANK", count("PMIX_RANK") + 1},
       {"PALS_RANKID", count("PALS_RANKID") + 1}}};
  for (const auto& [name, size] : sizes) {
    if (size > here && !is_handed_down(name, get, ancestry)) return fmt::format("{}={}", name, count(name));
  }
  return std::nullopt;
}

}  // namespace

Result<Launch> read_launch(const Environment& environment, const Ancestry& ancestry, std::string_view host) {
  const auto launchers = find_innermost_launchers(environment, ancestry);
  const auto read_as = [&](std::optional<Launcher> launcher) {
    return LaunchReader(environment, host).read(launcher);
  };
  LET(Launch launch, read_as(launchers.empty() ? std::nullopt : std::optional(launchers.front())));
  // A wrong guess at several nodes fails aloud. One at a single node would split the job in silence.
  const bool is_surely_alone = launch.slurm_job && environment("SLURM_JOB_NUM_NODES") == "1";
  if (launch.nodes > 1 || !launch.doubt.empty() || is_surely_alone) return launch;
  constexpr std::string_view kRemedy = "give --nodes and --rank, or --nodes 1 if this node works alone";
  for (const Launcher other : launchers) {
    if (read_as(other).value_or(Launch()).nodes == 1) continue;
    launch.doubt =
        fmt::format("the variables of {} show one node, those of {} several, and either may be left over; {}",
                    name_of(launchers.front()), name_of(other), kRemedy);
    return launch;
  }
  if (const auto sign = find_foreign_ranks(environment, ancestry, launch.tasks_here))
    launch.doubt =
        fmt::format("an unknown launcher has set {}, so the job may have other nodes; {}", *sign, kRemedy);
  launch.sign_of_other_nodes = find_foreign_ranks(environment, {}, launch.tasks_here);
  return launch;
}

Result<Launch> read_launch() { return read_launch(variable, read_ancestry(), host_name()); }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  return host.data();
}

Result<std::set<unsigned>> parse_cpus(std::string_view list) {
  const Failure malformed = fail(EINVAL, "'{}' is not a list of CPUs from 0 to {}; write it as 0-3,8",
                                 printable(list), CPU_SETSIZE - 1);
  std::set<unsigned> cpus;
  for (const std::string& range : split(list, ", ")) {
    const size_t dash = range.find('-');
    const auto first = to_number(range.substr(0, dash));
    const auto last = dash == std::string::npos ? first : to_number(range.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= CPU_SETSIZE) return malformed;
    for (uint64_t cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  if (cpus.empty()) return malformed;
  return cpus;
}

}  // namespace cistern::daemon
